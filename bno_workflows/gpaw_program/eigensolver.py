"""A block Davidson solver in single precision, for GPAW 25.7's plane-wave mode.

It solves GPAW's own Hamiltonian, so energies, forces and stresses are GPAW's.
"""

from typing import Any

import numpy as np
from gpaw.eigensolvers.eigensolver import Eigensolver
from gpaw.utilities import unpack_hermitian
from gpaw.wavefunctions.arrays import PlaneWaveExpansionWaveFunctions
from scipy.linalg import block_diag, eigh

from .fft import get_transform

SINGLE = np.complex64
RIDGE = 1e-5  # regularizes nearly parallel correction vectors
RIDGE_ENERGY_HA = 10.0
INITIAL_STEP_COUNT = 3
STEP_COUNT = 1


class KPoint:
    """The Hamiltonian at one k-point. Wavefunctions are rows, scaled for dot-product overlaps."""

    def __init__(self, wfs: Any, q: int) -> None:
        shape = wfs.gd.N_c
        self.scale = float(np.sqrt(wfs.gd.dv / shape.prod()))
        self.kinetic_ha = (0.5 * wfs.pd.G2_qG[q]).astype(np.float32)
        indices = (np.array(np.unravel_index(wfs.pd.Q_qG[q], shape)).T + shape // 2) % shape
        # Shifting the plane-wave sphere to a corner only changes the phase in real space.
        indices -= indices.min(0)
        self.grid_indices = np.ravel_multi_index(indices.T, shape)
        self.fft = get_transform(tuple(shape), tuple(indices.max(0) + 1))
        self.projectors = wfs.pt.expand(q, cc=True).astype(SINGLE)
        phases = np.repeat(wfs.pt.eikR_qa[q], [setup.ni for setup in wfs.setups])
        self.projectors *= (phases / (shape.prod() * self.scale)).astype(SINGLE)

    def apply_local_hamiltonian(
        self, potential_ha: np.ndarray, wavefunctions: np.ndarray
    ) -> np.ndarray:
        result = wavefunctions * self.kinetic_ha
        pairs = self.fft.points.view(np.float32)
        for wavefunction, row in zip(wavefunctions, result, strict=True):
            self.fft.transform_to_real(wavefunction, self.grid_indices)
            pairs *= potential_ha
            row += self.fft.transform_to_reciprocal(self.grid_indices)
        return np.asarray(result)

    def compute_density(self, wavefunctions: np.ndarray, occupations: np.ndarray) -> np.ndarray:
        pairs = self.fft.points.view(np.float32)
        total = np.zeros_like(pairs)
        for wavefunction, occupation in zip(wavefunctions, occupations, strict=True):
            if occupation > 1e-12:
                self.fft.transform_to_real(
                    (wavefunction * np.sqrt(occupation)).astype(SINGLE), self.grid_indices
                )
                total += np.square(pairs, out=pairs)
        return np.asarray(total[::2] + total[1::2]).reshape(self.fft.grid.shape) / (
            len(self.fft.points) ** 2
        )

    def compute_corrections(self, wavefunctions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return the normalized residuals after Teter-Payne-Allen preconditioning."""
        x = (
            self.kinetic_ha
            / (1.5 * _compute_squared_moduli(wavefunctions) @ self.kinetic_ha)[:, None]
        )
        polynomial = 27 + x * (18 + x * (12 + 8 * x))
        damped = residuals * (polynomial / (polynomial + 16 * np.square(np.square(x))))
        norms = np.sqrt(np.vecdot(damped, damped).real) + np.float32(1e-20)
        return np.asarray(damped * (1 / norms)[:, None])


def _compute_squared_moduli(wavefunctions: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(wavefunctions.real) + np.square(wavefunctions.imag))


def _compute_overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray(left @ right.conj().T)


class FastDavidson(Eigensolver):
    def __init__(self) -> None:
        super().__init__(keep_htpsit=False)
        self.orthonormalization_required = False
        self.kpoints: dict[int, KPoint] = {}

    def __repr__(self) -> str:
        return "single-precision block Davidson"

    def todict(self) -> dict[str, str]:
        return {"name": "davidson"}

    def allocate_arrays(self, wfs: Any, *_: Any) -> int:
        """Replace GPAW's LCAO initialization, which costs as much as eight iterations."""
        for kpt in wfs.kpt_u:
            kpt.psit = PlaneWaveExpansionWaveFunctions(
                wfs.bd.nbands, wfs.pd, wfs.dtype, kpt=kpt.q, dist=(wfs.bd.comm, -1, 1), spin=kpt.s
            )
        return int(wfs.bd.nbands)

    def iterate(self, ham: Any, wfs: Any) -> None:
        is_first_iteration = not self.initialized
        if is_first_iteration:
            self.initialize(wfs)
            self.kpoints = {kpt.q: KPoint(wfs, kpt.q) for kpt in wfs.kpt_u}
            orbitals = wfs.get_pseudo_partial_waves()
            orbitals.set_positions(wfs.spos_ac)
        overlap = block_diag(*[setup.dO_ii for setup in wfs.setups]).astype(SINGLE)
        # Each value is repeated for the real and imaginary parts.
        potentials_ha = [np.repeat(v.astype(np.float32) / v.size, 2) for v in ham.vt_sG]
        atomic_ha = [
            block_diag(*[unpack_hermitian(h[spin]) for h in ham.dH_asp.values()]).astype(SINGLE)
            for spin in range(wfs.nspins)
        ]
        self.error = 0.0
        for kpt, weights in zip(wfs.kpt_u, self.weights(wfs), strict=True):
            kpoint = self.kpoints[kpt.q]
            if is_first_iteration:
                wavefunctions = self._create_initial_guess(orbitals.expand(kpt.q).T, kpoint)
                projections = wavefunctions @ kpoint.projectors
            else:
                wavefunctions = (kpt.psit.array * kpoint.scale).astype(SINGLE)
                projections = kpt.projections.array.astype(SINGLE)
            operators = potentials_ha[kpt.s], atomic_ha[kpt.s], overlap
            errors = self._refine_wavefunctions(
                kpt, wavefunctions, projections, operators, is_first_iteration
            )
            self.error += float(weights @ errors)
        wfs.orthonormalized = True

    def _create_initial_guess(self, orbitals: np.ndarray, kpoint: KPoint) -> np.ndarray:
        """Return the atomic orbitals, plus smooth random wavefunctions for the remaining bands."""
        shape = (max(0, self.nbands - len(orbitals)), orbitals.shape[1])
        noise = np.random.default_rng(0).normal(size=shape) / (1 + kpoint.kinetic_ha) ** 2
        wavefunctions = np.vstack([orbitals, noise])
        return np.asarray(
            wavefunctions / np.linalg.norm(wavefunctions, axis=1)[:, None], SINGLE, order="C"
        )

    def _refine_wavefunctions(
        self,
        kpt: Any,
        wavefunctions: np.ndarray,
        projections: np.ndarray,
        operators: tuple[np.ndarray, np.ndarray, np.ndarray],
        is_first_iteration: bool,
    ) -> np.ndarray:
        """Update the wavefunctions of `kpt`, and return the squared residuals before the update."""
        kpoint = self.kpoints[kpt.q]
        potential_ha, atomic_ha, overlap = operators
        applied = kpoint.apply_local_hamiltonian(potential_ha, wavefunctions)
        h = _compute_overlaps(applied, wavefunctions) + _compute_overlaps(
            projections @ atomic_ha, projections
        )
        s = _compute_overlaps(wavefunctions, wavefunctions) + _compute_overlaps(
            projections @ overlap, projections
        )
        if is_first_iteration:
            energies_ha, rotation = self._solve_subspace(h, s, ridge_start=0)
            wavefunctions, applied, projections = (
                rotation @ wavefunctions,
                rotation @ applied,
                rotation @ projections,
            )
            h, s = np.diag(energies_ha).astype(SINGLE), np.eye(self.nbands)
        for remaining_step_count in reversed(
            range(INITIAL_STEP_COUNT if is_first_iteration else STEP_COUNT)
        ):
            atomic = projections @ atomic_ha - h @ projections @ overlap
            residuals = applied - h @ wavefunctions + (atomic.conj() @ kpoint.projectors.T).conj()
            corrections = kpoint.compute_corrections(wavefunctions, residuals)
            new_applied = kpoint.apply_local_hamiltonian(potential_ha, corrections)
            new_projections = corrections @ kpoint.projectors
            wavefunctions = np.vstack([wavefunctions, corrections])
            projections = np.vstack([projections, new_projections])
            conjugate = wavefunctions.conj().T
            new_h = new_applied @ conjugate + _compute_overlaps(
                new_projections @ atomic_ha, projections
            )
            new_s = corrections @ conjugate + _compute_overlaps(
                new_projections @ overlap, projections
            )
            upper = np.zeros_like(h)  # eigh reads only the lower triangle
            energies_ha, rotation = self._solve_subspace(
                np.block([[h, upper], [new_h]]), np.block([[s, upper], [new_s]]), self.nbands
            )
            wavefunctions, projections = rotation @ wavefunctions, rotation @ projections
            if remaining_step_count:
                applied = rotation @ np.vstack([applied, new_applied])
                h, s = np.diag(energies_ha).astype(SINGLE), np.eye(self.nbands)
        kpt.psit.array[:] = wavefunctions * (1 / kpoint.scale)
        kpt.projections.array[:] = projections
        kpt.eps_n[:] = energies_ha
        return np.asarray(np.vecdot(residuals, residuals).real)

    def _solve_subspace(
        self, h: np.ndarray, s: np.ndarray, ridge_start: int
    ) -> tuple[np.ndarray, np.ndarray]:
        ridge = np.diag(RIDGE * (np.arange(len(h)) >= ridge_start))
        energies_ha, vectors = eigh(h + RIDGE_ENERGY_HA * ridge, s + ridge, check_finite=False)
        return energies_ha[: self.nbands], vectors[:, : self.nbands].conj().T.astype(SINGLE)

    def add_density(self, density: np.ndarray, kpt: Any) -> None:
        density[kpt.s] += self.kpoints[kpt.q].compute_density(kpt.psit.array, kpt.f_n)
