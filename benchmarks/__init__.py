"""Measurements of fsar, run from its checkout."""
