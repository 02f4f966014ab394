"""Attacks on judges, and the differentiable reading of a judge that they need."""
