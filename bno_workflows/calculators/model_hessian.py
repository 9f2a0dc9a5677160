"""A harmonic bond model, which gives the optimizer's initial Hessian."""

import numpy as np
from ase.data import covalent_radii
from numba import njit

from bno_workflows.structure.crystal import VOIGT_STRAINS
from bno_workflows.structure.neighbor_list import find_neighbors

BOND_STIFFNESS_EV_PER_A2 = 14.0  # at the sum of the covalent radii
STIFFNESS_DECAY = 4.0  # per unit of relative stretch
TRANSVERSE_STIFFNESS_RATIO = 0.12
RELATIVE_CUTOFF = 1.8  # in sums of covalent radii


def build_model_hessian(
    numbers: np.ndarray, cell_a: np.ndarray, positions_a: np.ndarray
) -> np.ndarray:
    """Return the Hessian with respect to each atom's x, y and z, then the six strains."""
    radii_a = covalent_radii[numbers]
    neighbors = find_neighbors(cell_a[None], positions_a[None], RELATIVE_CUTOFF * 2 * radii_a.max())
    return _sum_bond_hessians(radii_a, *neighbors, VOIGT_STRAINS)


@njit(cache=True)
def _sum_bond_hessians(
    radii: np.ndarray,
    indices: np.ndarray,
    vectors: np.ndarray,
    counts: np.ndarray,
    strains: np.ndarray,
) -> np.ndarray:
    atom_count = len(radii)
    hessian = np.zeros((3 * atom_count + 6, 3 * atom_count + 6))
    # A bond vector depends on twelve coordinates: those of its two atoms, and the strains.
    coordinates = np.empty(12, np.int64)
    jacobian = np.zeros((12, 3))
    axial = np.empty(12)
    for axis in range(3):
        jacobian[axis, axis], jacobian[3 + axis, axis] = -1, 1
    for i in range(atom_count):
        for slot in range(counts[i]):
            j = indices[i, slot]
            x, y, z = vectors[i, slot, 0], vectors[i, slot, 1], vectors[i, slot, 2]
            length = np.sqrt(x * x + y * y + z * z)
            stretch = max(length / (radii[i] + radii[j]), 0.75) - 1
            stiffness = (
                0.5 * BOND_STIFFNESS_EV_PER_A2 * np.exp(-STIFFNESS_DECAY * stretch)
            )  # listed twice
            for axis in range(3):
                coordinates[axis], coordinates[3 + axis] = 3 * i + axis, 3 * j + axis
                for voigt in range(6):
                    row = strains[voigt, axis]
                    coordinates[6 + voigt] = 3 * atom_count + voigt
                    jacobian[6 + voigt, axis] = row[0] * x + row[1] * y + row[2] * z
            for p in range(12):
                axial[p] = (jacobian[p, 0] * x + jacobian[p, 1] * y + jacobian[p, 2] * z) / length
            for p in range(12):
                for q in range(12):
                    isotropic = 0.0
                    for axis in range(3):
                        isotropic += jacobian[p, axis] * jacobian[q, axis]
                    hessian[coordinates[p], coordinates[q]] += stiffness * (
                        axial[p] * axial[q] + TRANSVERSE_STIFFNESS_RATIO * isotropic
                    )
    return hessian
