"""Normalization and validation of the arguments of public functions."""

import os
from collections.abc import Iterable
from math import inf
from numbers import Integral
from pathlib import Path

from bno_workflows.errors import BnoError

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def normalize_paths(paths: Paths) -> list[Path]:
    """Return a list of paths. A single string or path is one item."""
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths]


def normalize_strings(strings: str | Iterable[str]) -> list[str]:
    """Return a list of strings. A single string is one item."""
    return [strings] if isinstance(strings, str) else list(strings)


def validate_integer(name: str, value: object, minimum: int, maximum: float = inf) -> None:
    """Raise a BnoError unless `value` is within the bounds, or None for the default."""
    if value is not None and not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        bounds = f"of at least {minimum}" if maximum == inf else f"from {minimum} to {maximum}"
        raise BnoError(f"{name} must be an integer {bounds}, got {value!r}.")
