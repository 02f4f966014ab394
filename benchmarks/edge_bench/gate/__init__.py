"""Decides whether builds may ship. It needs only the base install."""
