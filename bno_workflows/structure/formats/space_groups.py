"""Lookup of space-group settings, and expansion of an asymmetric unit by symmetry operators."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import gemmi
import numpy as np

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.validation import validate_atom_count

# gemmi lists the settings of the International Tables first, then unconventional ones.
TABULATED_SETTING_COUNT = 530
DOUBLE_GLIDE_GROUPS = (39, 41, 64, 67, 68)
# Positions coincide within both tolerances. The first allows for 1/3 written as 0.33.
FRACTIONAL_TOLERANCE = 0.015
DISTANCE_TOLERANCE_A = 0.4
OCCUPANCY_TOLERANCE = 0.01
# ICSD appends S for origin choice 1 and Z for origin choice 2.
_SETTING_CODES = {"1": "1", "s": "1", "2": "2", "z": "2", "h": "H", "r": "R"}
_SUFFIX_PATTERN = re.compile(
    r"[:,]?(?:(?:origin(?:choice)?|o)([12])|([szhr])(?:ex|exagonal|hombohedral)?(?:axes)?)$|:(.+)"
)


def find_settings(symbol: str, setting_code: str = "") -> list[gemmi.SpaceGroup]:
    """Return the settings that a Hermann-Mauguin symbol or a number can denote, standard first.

    `setting_code` is an origin choice, H or R, or axes such as b2 or cab. A suffix overrides it.
    """
    key = _normalize_symbol(symbol)
    if suffix := _SUFFIX_PATTERN.search(key):
        key = key[: suffix.start()]
        setting_code = suffix[1] or suffix[2] or suffix[3]
    settings = _build_symbol_index().get(key) or _find_full_symbol(key)
    if not settings:
        return []
    extension = _SETTING_CODES.get(setting_code[:1].lower())
    axes = setting_code.lower().lstrip("12")
    if axes and any(other.qualifier == axes for other in find_settings(str(settings[0].number))):
        settings = [setting for setting in settings if setting.qualifier == axes]
    elif suffix and not extension and axes != "abc":
        return []
    if extension and (suffix or any(setting.ext == extension for setting in settings)):
        return [setting for setting in settings if setting.ext == extension]
    return settings


def _normalize_symbol(symbol: str) -> str:
    symbol = re.sub(r"(?<!:)(\d)-", r"-\1", symbol)  # ICSD wrote the bar after the digit
    return re.sub(r"[\s_(){}\[\]~$]", "", symbol).lower()


def _find_full_symbol(key: str) -> list[gemmi.SpaceGroup]:
    """Look up a full symbol, such as P 21/n 21/m 21/a, by removing the implied rotation axes."""
    principal_axis = re.match(r".[46]\d?/", key)
    start = principal_axis.end() if principal_axis else 0
    remainder = re.sub(r"21?/", "", key[start:])
    is_cubic = principal_axis and "3" in remainder
    short_key = (key[0] if is_cubic else key[:start]) + remainder
    settings = _build_symbol_index().get(short_key, [])
    return [setting for setting in settings if setting.number > 15 and setting.is_centrosymmetric()]


@cache
def _build_symbol_index() -> dict[str, list[gemmi.SpaceGroup]]:
    index = defaultdict(list)
    for table_index, setting in enumerate(gemmi.spacegroup_table()):
        centering, *axes = setting.hm.split()
        aliases = {setting.hm}
        if table_index < TABULATED_SETTING_COUNT:
            aliases.add(str(setting.number))
        if setting.crystal_system_str() == "monoclinic":
            aliases.add(centering + "".join(axis for axis in axes if axis != "1"))
        if setting.crystal_system_str() == "cubic":
            aliases.add(setting.hm.replace("-", ""))
        if setting.number in DOUBLE_GLIDE_GROUPS:
            axes["ABC".index(centering)] = "e"
            aliases.add(centering + "".join(axes))
        for key in set(map(_normalize_symbol, aliases)):
            index[key].append(setting)
    return dict(index)


def build_seitz_matrices(operators: Iterable[gemmi.Op]) -> np.ndarray:
    """Return the distinct operators as an array of shape (operators, 4, 4)."""
    return np.unique([operator.wrap().float_seitz() for operator in operators], axis=0)


def compute_metric_error(cell_a: np.ndarray, seitz_matrices: np.ndarray) -> float:
    """Return the largest relative change that an operator makes to the metric tensor."""
    metric = cell_a @ cell_a.T
    rotations = seitz_matrices[:, :3, :3]
    lengths_a = np.linalg.norm(cell_a, axis=1)
    changes = rotations.transpose(0, 2, 1) @ metric @ rotations - metric
    return float(np.abs(changes / np.outer(lengths_a, lengths_a)).max())


def find_coincident(offsets: np.ndarray, cell_a: np.ndarray) -> np.ndarray:
    """Mask the fractional offsets that are lattice translations, within the tolerances."""
    offsets = offsets - offsets.round()
    is_near = np.linalg.norm(offsets @ cell_a, axis=-1) < DISTANCE_TOLERANCE_A
    return is_near & (np.abs(offsets).max(-1) < FRACTIONAL_TOLERANCE)


def expand_sites(sites: Crystal, seitz_matrices: np.ndarray) -> tuple[Crystal, np.ndarray]:
    """Return the full cell and each site's multiplicity. Equivalent sites are expanded once."""
    validate_atom_count(len(sites))
    atomic_numbers = np.empty(0, int)
    coordinates = np.empty((0, 3))
    multiplicities = []
    for atomic_number, site in zip(sites.numbers, sites.fractional_coordinates, strict=True):
        orbit = _compute_orbit(site, sites.cell_a, seitz_matrices)
        multiplicities.append(len(orbit))
        offsets = coordinates[atomic_numbers == atomic_number] - site
        if not find_coincident(offsets, sites.cell_a).any():
            atomic_numbers = np.append(atomic_numbers, [atomic_number] * len(orbit))
            coordinates = np.vstack([coordinates, orbit])
            validate_atom_count(len(coordinates))
    crystal = Crystal.from_fractional_coordinates(atomic_numbers, sites.cell_a, coordinates)
    return crystal, np.array(multiplicities)


def _compute_orbit(site: np.ndarray, cell_a: np.ndarray, seitz_matrices: np.ndarray) -> np.ndarray:
    rotations, translations = seitz_matrices[:, :3, :3], seitz_matrices[:, :3, 3]
    # Averaging over the site-symmetry group moves rounded coordinates onto the special position.
    # The second pass includes the operators that the rounding had put outside the tolerance.
    for _ in range(2):
        offsets = rotations @ site + translations - site
        site = site + (offsets - offsets.round())[find_coincident(offsets, cell_a)].mean(0)
    images = (rotations @ site + translations).round(12) % 1
    first_indices = find_coincident(images[:, None] - images, cell_a).argmax(1)
    return images[np.unique(first_indices)]
