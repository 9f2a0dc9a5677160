"""Pulay mixing with dielectric screening of long-wavelength residuals.

Unscreened mixing causes charge sloshing in long cells and often fails to converge.
"""

from typing import Any

import numpy as np
from gpaw.pw.lfc import PWLFC

MIXING_FRACTION = 0.8  # of the residual, per step
LINEAR_MIXING_FRACTION = 0.5
DIELECTRIC_CONSTANT = 8.0
SCREENING_PER_BOHR = 0.9
METRIC_PER_BOHR = 1.0
HISTORY_LENGTH = 16


class ScreenedMixer:
    """Replaces the `mix` of a GPAW density's mixer, for one geometry without spin."""

    def __init__(
        self, density: Any, fractional_coordinates: np.ndarray, *, is_linear: bool
    ) -> None:
        """`is_linear` disables the history for TB09, whose potential lags the density."""
        self.mixing_fraction, self.history_length = (
            (LINEAR_MIXING_FRACTION, 1) if is_linear else (MIXING_FRACTION, HISTORY_LENGTH)
        )
        self.setups = density.setups
        self.grid = density.gd
        self.plane_waves = density.pd2
        self.multipoles = PWLFC([setup.ghat_l[:2] for setup in self.setups], self.plane_waves)
        self.multipoles.set_positions(fractional_coordinates)
        g2 = self.plane_waves.G2_qG[0]
        self.screening = (1 - 1 / DIELECTRIC_CONSTANT) / (1 + g2 / SCREENING_PER_BOHR**2)
        self.metric = np.sqrt(1 + METRIC_PER_BOHR**2 / np.where(g2 > 0, g2, np.inf))
        self.input_density = self._flatten_density(density.nt_sG, density.D_asp)
        self.proposals: list[np.ndarray] = []
        self.errors: list[np.ndarray] = []

    @staticmethod
    def _flatten_density(smooth: np.ndarray, atomic: Any) -> np.ndarray:
        return np.concatenate([smooth.ravel(), *(matrix[0] for matrix in atomic.values())])

    def __call__(self, smooth: np.ndarray, atomic: Any) -> float:
        split_indices = np.cumsum([smooth.size, *(matrix.size for matrix in atomic.values())])[:-1]
        residual = self._flatten_density(smooth, atomic) - self.input_density
        grid_residual, *atomic_residuals = np.split(residual, split_indices)
        error = float(abs(grid_residual).sum() * self.grid.dv)

        # The charge residual includes the compensation charges.
        charge = self.plane_waves.fft(grid_residual.reshape(smooth.shape[1:]))
        moments = zip(atomic_residuals, self.setups, strict=True)
        self.multipoles.add(charge, dict(enumerate((d @ s.Delta_pL)[:4] for d, s in moments)))
        charge[0] = 0
        grid_residual -= self.plane_waves.ifft(self.screening * charge).ravel()

        self.proposals = [*self.proposals, self.input_density + self.mixing_fraction * residual][
            -self.history_length :
        ]
        self.errors = [*self.errors, (self.metric * charge).view(float)][-self.history_length :]
        errors = np.array(self.errors)
        coefficients = np.linalg.lstsq((errors[:-1] - errors[-1]).T, -errors[-1], rcond=1e-6)[0]
        self.input_density = np.append(coefficients, 1 - coefficients.sum()) @ np.array(
            self.proposals
        )

        for target, part in zip(
            [smooth, *atomic.values()], np.split(self.input_density, split_indices), strict=True
        ):
            target[:] = part.reshape(target.shape)
        return error
