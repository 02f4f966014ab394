"""One report on many runs, from any hosts and boards."""
