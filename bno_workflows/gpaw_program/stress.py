"""The projector contribution to the stress, which in GPAW costs as much as three iterations."""

from typing import Any

import numpy as np
from gpaw.ffbt import rescaled_fourier_bessel_transform
from gpaw.spherical_harmonics import nablarlYL

STEP_PER_BOHR = 1e-4


class ProjectorStress:
    """Replaces `stress_tensor_contribution` of GPAW's projectors, summing over bands first."""

    def __init__(self, projectors: Any) -> None:
        self.projectors = projectors
        splines = {spline for splines in projectors.spline_aj for spline in splines}
        self.transforms = {spline: rescaled_fourier_bessel_transform(spline) for spline in splines}

    def __call__(
        self, wavefunctions: np.ndarray, weights: dict[int, np.ndarray], q: int
    ) -> np.ndarray:
        lfc = self.projectors
        band_sums = (
            np.hstack([lfc.eikR_qa[q][atom] * weights[atom] for atom in weights]).T @ wavefunctions
        )
        sums: dict[Any, np.ndarray] = {}
        row = 0
        for splines, phases in zip(lfc.spline_aj, lfc.emiGR_qGa[q].conj().T, strict=True):
            for spline in splines:
                rows = band_sums[row : row + 2 * spline.l + 1]
                row += len(rows)
                sums[spline] = sums.get(spline, 0) + (rows * (1j**spline.l * phases)).real

        vectors = lfc.pd.get_reciprocal_vectors(q=q)
        lengths = np.maximum(np.sqrt(lfc.pd.G2_qG[q]), STEP_PER_BOHR)
        harmonic_gradients = np.array(
            [nablarlYL(index, vectors.T) for index in range((lfc.lmax + 1) ** 2)]
        )
        gradient = np.zeros_like(vectors.T)
        for spline, summed in sums.items():
            radial = self.transforms[spline].map
            above, below = radial(lengths + STEP_PER_BOHR), radial(lengths - STEP_PER_BOHR)
            orders = slice(spline.l**2, (spline.l + 1) ** 2)
            angular = (summed * lfc.Y_qGL[q].T[orders]).sum(0)
            gradient += (above - below) / (2 * STEP_PER_BOHR * lengths) * angular * vectors.T
            gradient += (above + below) / 2 * (summed[:, None] * harmonic_gradients[orders]).sum(0)
        return np.asarray(-(gradient @ vectors).T / lfc.pd.gd.N_c.prod())
