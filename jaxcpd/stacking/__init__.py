"""Alike data sets under one `vmap`, so that compile time does not grow with their number."""
