"""Find the labelled segments of long recordings and streams."""
