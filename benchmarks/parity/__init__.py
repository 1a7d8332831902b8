"""Compare the heads and their training with the released code of Trokens and CLIP-FSAR."""
