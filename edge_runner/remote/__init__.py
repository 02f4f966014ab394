"""Runs a job on a board, through the system's ssh."""
