"""How the factors of one mode are tied across data sets: one class a file."""
