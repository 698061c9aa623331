"""Array kernels. Most run on NumPy and JAX arrays alike."""
