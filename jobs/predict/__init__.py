"""Label new videos from a few examples of each class."""
