"""How a data set is stored. Solvers see only the `Form` interface."""
