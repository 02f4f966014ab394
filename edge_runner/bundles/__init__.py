"""A job as one file, and as files in a board's store."""
