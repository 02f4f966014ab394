"""edge-bench judge: attack images on a host, and score them or pack them for a board."""
