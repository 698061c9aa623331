"""How a data set is stored. Everything later sees only the `Form` interface."""
