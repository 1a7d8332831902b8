"""A generated benchmark the size of HMDB51, on which a head has something to learn."""
