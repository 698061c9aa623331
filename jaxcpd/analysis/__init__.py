"""Questions about fitted models. It works on plain arrays."""
