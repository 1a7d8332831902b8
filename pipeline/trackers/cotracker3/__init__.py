"""CoTracker3: the `cotracker` package's own modules, driven by a faster loop.

Axes: B videos, N points, D directions of time, F frames, C channels.
"""
