"""Runtimes: a frame goes in, scored boxes come out. They know nothing of attacks or metrics."""
