"""One driver, and the solvers that it steps."""
