"""The modules and formulas that the heads are built from. Axis letters are those of `fsar.train.heads.base`."""
