"""Victims: the differentiable side of a model. None of them grades itself."""
