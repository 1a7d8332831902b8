"""The settings of a run: their names, their checks and the papers' recipes."""
