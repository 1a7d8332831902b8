"""From a cache to batches: which layers and videos are read, episodes, and loading."""
