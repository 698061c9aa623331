"""One driver, the solvers that it steps, and starting points."""
