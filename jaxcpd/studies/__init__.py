"""Studies that check a model by fitting it again and again."""
