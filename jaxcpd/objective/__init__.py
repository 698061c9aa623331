"""The pure loss: a term for each data set, and a coupling bound to each mode."""
