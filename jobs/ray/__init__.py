"""Spread work over a Ray cluster."""
