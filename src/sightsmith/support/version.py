"""The version of sightsmith, and which of its two wheels is installed."""

from importlib.util import find_spec

VERSION = "0.4.0"


def has_full_package() -> bool:
    """Return whether torch is installed. The light wheel, sightsmith-runtime, has the same code but not torch."""
    return find_spec("torch") is not None
