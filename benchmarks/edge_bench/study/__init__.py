"""Studies: a grid of models, builds, patches, datasets and devices, from one TOML file."""
