"""One run's results, for the terminal and as a page."""
