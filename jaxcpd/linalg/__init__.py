"""Kernels that serve NumPy and JAX alike, and the means to run one function on either."""
