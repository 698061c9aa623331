"""Sparse factors from random projections: sketches, pursuit, and when they suffice."""
