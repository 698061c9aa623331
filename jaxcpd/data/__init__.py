"""Data sets as users describe them, their labels, and passes over their blocks."""
