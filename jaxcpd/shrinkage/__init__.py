"""Priors learned from the data, for rows that it does not determine."""
