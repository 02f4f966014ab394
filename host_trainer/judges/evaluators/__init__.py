"""Adapters of published evaluators. Each file stands alone, as it runs in its evaluator's own environment."""
