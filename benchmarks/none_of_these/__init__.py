"""Measure "none of these" on cached features, and fit its coefficients."""
