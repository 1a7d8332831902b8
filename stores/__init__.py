"""The feature cache: its format, and the code that writes, reads, checks and moves it."""
