"""Starting points, the batches that they are stepped in, and the plan that retries them."""
