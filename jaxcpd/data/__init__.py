"""Data sets, the forms in which solvers see them, and passes over their blocks."""
