"""Judges: models that score an image, and how far attacks inflate those scores. No torch here."""
