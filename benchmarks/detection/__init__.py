"""How well `fsar detect` finds the segments of recordings that are joined from real clips."""
