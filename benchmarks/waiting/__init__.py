"""The work for which users wait, timed beside an earlier checkout of fsar, with real weights and clips."""
