"""The paper's composition features, a subset of matminer's Meredig featurizer.

Each is a mean or range over elements, so matminer (0.1 s per call) runs only once per element.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bno_workflows.composition.formula import compute_charge_imbalances

_MEANS = (
    "mean AtomicWeight",
    "mean Column",
    "mean Row",
    "mean Number",
    "mean AtomicRadius",
    "mean Electronegativity",
    "avg s valence electrons",
    "avg p valence electrons",
)
_RANGES = ("Number", "AtomicRadius", "Electronegativity")


def get_feature_labels(elements: tuple[str, ...]) -> list[str]:
    return [
        *(f"{element} fraction" for element in elements),
        *_MEANS,
        *(f"range {name}" for name in _RANGES),
        "frac s valence electrons",
        "frac p valence electrons",
    ]


def compute_composition_features(elements: tuple[str, ...], fractions: np.ndarray) -> np.ndarray:
    """Return the features of `get_feature_labels` for each row of atomic fractions."""
    table = _load_element_table(elements)
    ranges = []
    for name in _RANGES:
        present = np.where(fractions > 0, table[f"mean {name}"], np.nan)
        ranges.append(np.nanmax(present, 1) - np.nanmin(present, 1))
    valence = {shell: fractions @ table[f"avg {shell} valence electrons"] for shell in "spdf"}
    valence_fractions = [valence[shell] / sum(valence.values()) for shell in "sp"]
    return np.column_stack(
        [fractions, *(fractions @ table[m] for m in _MEANS), *ranges, *valence_fractions]
    )


@cache
def _load_element_table(elements: tuple[str, ...]) -> dict[str, np.ndarray]:
    from matminer.featurizers.composition import Meredig  # slow to load
    from pymatgen.core import Composition

    meredig = Meredig(impute_nan=True)
    rows = np.array([meredig.featurize(Composition(element)) for element in elements], float)
    return dict(zip(meredig.feature_labels(), rows.T, strict=True))


def compute_charge_balance_features(fractions: np.ndarray, elements: Sequence[str]) -> np.ndarray:
    """Return the magnitude and sign of the charge imbalance. The root models the cusp at zero."""
    imbalances = compute_charge_imbalances(fractions, elements)
    return np.column_stack([np.abs(imbalances) ** 0.5, np.tanh(5 * imbalances)])
