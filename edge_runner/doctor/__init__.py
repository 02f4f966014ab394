"""`edge-run --doctor`: what this machine lacks for a run, and the fix for each fault."""
