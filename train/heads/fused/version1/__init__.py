"""Version 1 of `fused`, for its runs and for caches that lack the `dense` layer."""
