"""Episodes, heads, training and evaluation. Reads the cache and nothing else."""
