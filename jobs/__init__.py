"""Things that users run: extraction here or on Ray, prediction, the demo and pictures."""
