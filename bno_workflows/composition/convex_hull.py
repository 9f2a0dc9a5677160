"""The convex hull of energy over composition."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog


class ConvexHull:
    """The lower hull of phases, each given by its atomic numbers and its energy per atom."""

    def __init__(self, phases: Sequence[np.ndarray], energies_ev: Sequence[float]) -> None:
        self._elements = np.unique(np.concatenate(phases))
        self._phase_fractions = np.array([self._get_fractions(numbers) for numbers in phases]).T
        self._energies_ev = energies_ev
        self._hull_energies_ev: dict[bytes, float | None] = {}

    def get_energy_ev(self, numbers: np.ndarray) -> float | None:
        """Return the hull energy per atom, or None if no mixture has this composition."""
        if not np.isin(numbers, self._elements).all():
            return None
        fractions = self._get_fractions(numbers)
        key = fractions.tobytes()
        if key not in self._hull_energies_ev:
            mixture = linprog(self._energies_ev, A_eq=self._phase_fractions, b_eq=fractions)
            self._hull_energies_ev[key] = float(mixture.fun) if mixture.success else None
        return self._hull_energies_ev[key]

    def get_energy_above_hull_ev(self, numbers: np.ndarray, energy_ev: float) -> float | None:
        """Return `energy_ev` minus the hull energy, per atom, or None outside the hull's range."""
        hull_energy_ev = self.get_energy_ev(numbers)
        return None if hull_energy_ev is None else energy_ev - hull_energy_ev

    def _get_fractions(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers[:, None] == self._elements).mean(0)
