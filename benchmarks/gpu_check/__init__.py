"""`make gpu-kit` and `make gpu-check`. Only `parts` and `counts` import more than the standard library."""
