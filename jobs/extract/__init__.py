"""Extract a data set into a cache, in this process or on Ray."""
