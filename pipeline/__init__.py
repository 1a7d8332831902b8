"""Data set listings, and the frozen work that turns a video into tensors."""
