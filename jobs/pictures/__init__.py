"""Pictures of what the cache holds and of what a run does with it."""
