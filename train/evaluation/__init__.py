"""Scoring a head on episodes, and the results."""
