"""Discover superhard compounds by evolutionary structure search and machine learning."""

import lazy_loader

__version__ = "0.5.0"

# The public names are listed in __init__.pyi. They load on first use, so `bno --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
