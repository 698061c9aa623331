"""Bases, cores and noise levels from a few passes over the data."""
