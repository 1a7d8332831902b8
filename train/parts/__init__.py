"""The modules and formulas that the heads are built from. Axes: see `fsar.train.heads.base`."""
