"""Figures and pages. Users' names and labels stay text in both."""
