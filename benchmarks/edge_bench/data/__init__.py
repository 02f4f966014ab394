"""Gets the paper's datasets into the store, and shows a dataset for review."""
