"""Joint bases, cores, and refinement against the full data."""
