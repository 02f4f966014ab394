"""Device profiles, and facts about the machine that a run is measured on."""

__all__: list[str] = []
