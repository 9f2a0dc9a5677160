"""Energies relative to fixed reference phases, relaxed at the same level of theory."""

import logging
from collections.abc import Sequence
from functools import cache, lru_cache

import ase.io
import numpy as np

from bno_workflows import data
from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.relaxation import relax_structure
from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.errors import BnoError, NotConvergedError
from bno_workflows.structure.crystal import Crystal

# Formation energies are relative to the dense polymorphs, c-BN and diamond.
LAYERED_PHASES = frozenset({"h-BN", "graphite"})
# Per atom, from the bundled potential. They only select which phases are relaxed.
ESTIMATED_FORMATION_ENERGIES_EV = {
    "alpha-B12": 0.0,
    "B6O": -0.71,
    "B13N2": -0.19,
    "B4C": -0.10,
    "c-BN": -1.18,
    "diamond": 0.13,
    "h-BN": -1.24,
    "graphite": 0.0,
    "B2O3-I": -2.42,
    "B2O3-II": -2.39,
    "N2": 0.0,
    "O2": 0.0,
    "CO2": -1.41,
}
MAX_ESTIMATE_ERROR_EV = 0.5  # per atom; more than the differences between density functionals

_log = logging.getLogger(__name__)


@cache
def load_reference_phases() -> dict[str, Crystal]:
    frames = ase.io.iread(data.REFERENCE_PHASES, format="extxyz", do_not_split_by_at_sign=True)
    return {atoms.info["name"]: Crystal.from_ase(atoms) for atoms in frames}


def select_reference_phases(numbers: Sequence[int] | np.ndarray) -> dict[str, Crystal]:
    """Return the reference phases that contain only these elements."""
    phases = load_reference_phases()
    return {name: phase for name, phase in phases.items() if np.isin(phase.numbers, numbers).all()}


@lru_cache(maxsize=4096)
def select_competing_phases(numbers: tuple[int, ...], *, layered: bool) -> tuple[str, ...]:
    """Return the phases that could be in the lowest-energy mixture with this composition."""
    estimates_ev = {
        name: ESTIMATED_FORMATION_ENERGIES_EV[name]
        for name in select_reference_phases(numbers)
        if layered or name not in LAYERED_PHASES
    }
    composition = np.array(numbers)
    hull_ev = _build_hull(estimates_ev).get_energy_ev(composition) if estimates_ev else None
    if hull_ev is None:
        return ()

    def can_lower_hull(name: str) -> bool:
        hull = _build_hull(estimates_ev | {name: estimates_ev[name] - MAX_ESTIMATE_ERROR_EV})
        return (hull.get_energy_above_hull_ev(composition, hull_ev) or 0) > 1e-6

    return tuple(filter(can_lower_hull, estimates_ev))


def compute_energy_above_references_ev(
    calculator: Calculator,
    numbers: np.ndarray,
    energy_ev: float,
    *,
    layered: bool,
    required: bool = True,
) -> float | None:
    """Return the energy per atom above the lowest mixture of reference phases.

    It is None if they lack an element, or if one fails to relax and is not `required`.
    """
    names = select_competing_phases(tuple(sorted(numbers.tolist())), layered=layered)
    if not names:
        return None
    energies_ev = calculator.reference_energies_ev
    missing = [name for name in names if name not in energies_ev]
    # In random order, so that concurrent workers relax different phases instead of waiting.
    for name in np.random.default_rng().permutation(missing).tolist():
        try:
            energies_ev[name] = _relax_reference_phase(calculator, name)
        except BnoError as error:
            if required:
                raise
            quantity = "energy above the hull" if layered else "formation energy"
            _log.warning("No %s, because the reference phase %s failed: %s", quantity, name, error)
            return None
    hull = _build_hull({name: energies_ev[name] for name in names})
    return hull.get_energy_above_hull_ev(numbers, energy_ev)


def _relax_reference_phase(calculator: Calculator, name: str) -> float:
    relaxed = relax_structure(calculator, load_reference_phases()[name], reference=True)
    if not np.isfinite(relaxed.enthalpy_ev):
        raise NotConvergedError(f"{calculator.level} gives no finite energy for {name}.")
    return relaxed.enthalpy_ev


def _build_hull(energies_ev: dict[str, float]) -> ConvexHull:
    phases = [load_reference_phases()[name].numbers for name in energies_ev]
    return ConvexHull(phases, list(energies_ev.values()))
