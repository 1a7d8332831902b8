"""`make bench`: fsar beside the released Trokens code. docs/speed.md gives the method."""
