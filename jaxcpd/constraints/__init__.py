"""What a factor may be, or is drawn towards: one class a file."""
