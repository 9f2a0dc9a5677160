"""Structure fingerprints, invariant to the cell, orientation and atom order."""

from collections.abc import Sequence

import numpy as np

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.neighbor_list import find_neighbors

RELATIVE_CUTOFF = 3.2  # in mean atomic spacings; large enough to distinguish stacking sequences
BIN_COUNT = 128
SMEARING_STD_BINS = 1.5
DISTANCE_TOLERANCE = 0.006
ENTHALPY_TOLERANCE_EV = 0.005  # per atom

_BIN_INDICES = np.arange(BIN_COUNT + 1)
_SMEARING = np.exp(-0.5 * ((_BIN_INDICES[:, None] - _BIN_INDICES) / SMEARING_STD_BINS) ** 2)


def compute_fingerprint(crystal: Crystal) -> np.ndarray:
    """Return the smeared distance histograms of all element pairs as one unit vector."""
    cutoff_a = RELATIVE_CUTOFF * (crystal.volume_a3 / len(crystal)) ** (1 / 3)
    neighbors = find_neighbors(crystal.cell_a[None], crystal.positions_a[None], cutoff_a)
    elements, species = np.unique(crystal.numbers, return_inverse=True)
    distances = np.minimum(np.sqrt((neighbors.vectors_a**2).sum(2)) / cutoff_a, 1 - 1e-6)
    weights = (1 - distances**4) / distances
    lower, upper_weight = np.divmod(distances * BIN_COUNT, 1)
    pairs = species[:, None] * len(elements) + species[neighbors.indices]
    bin_indices = (pairs * (BIN_COUNT + 1) + lower.astype(int)).ravel()
    size = len(elements) ** 2 * (BIN_COUNT + 1)
    histogram = np.bincount(bin_indices, (weights * (1 - upper_weight)).ravel(), size)
    histogram += np.bincount(bin_indices + 1, (weights * upper_weight).ravel(), size)
    smeared = (histogram.reshape(-1, BIN_COUNT + 1) @ _SMEARING).ravel()
    return smeared / np.linalg.norm(smeared)


def group_duplicates(
    enthalpies_ev: Sequence[float], fingerprints: Sequence[np.ndarray]
) -> dict[int, list[int]]:
    """Map the lowest-enthalpy index of each group of duplicates to its indices, best first."""
    groups: dict[int, list[int]] = {}
    for index in np.argsort(enthalpies_ev, kind="stable").tolist():
        matches = (
            other
            for other in groups
            if enthalpies_ev[index] - enthalpies_ev[other] < ENTHALPY_TOLERANCE_EV
            and 1 - fingerprints[index] @ fingerprints[other] < DISTANCE_TOLERANCE
        )
        groups.setdefault(next(matches, index), []).append(index)
    return groups
