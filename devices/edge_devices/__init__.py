"""Device profiles, and facts about the machine that a run is measured on.

The names in `__all__` are the public interface; submodules are internal.
"""

from edge_devices.tegrastats import parse_tegrastats

__all__ = ["parse_tegrastats"]
