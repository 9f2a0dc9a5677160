"""The relaxed-ion elastic tensor, by finite differences as in VASP's IBRION = 6."""

import numpy as np
from ase.units import GPa

from bno_workflows.calculators.base import Calculator, SelfContainedCalculator
from bno_workflows.properties.finite_differences import TOLERANCE_A, SymmetryReducedDifferences
from bno_workflows.structure.crystal import VOIGT_STRAINS, Crystal

MIN_HESSIAN_EIGENVALUE_EV_PER_A2 = 0.005  # smaller values are numerical noise
MIN_ELASTIC_EIGENVALUE_GPA = 0.1


def compute_elastic_tensor_gpa(
    calculator: Calculator, crystal: Crystal, symmetry_tolerance_a: float = TOLERANCE_A
) -> np.ndarray | None:
    """Return the 6 x 6 tensor of a stress-free crystal, or None if its ions are unstable."""
    if isinstance(calculator, SelfContainedCalculator):
        return get_tensor_if_ions_stable(*calculator.compute_elasticity(crystal))
    calculator = calculator.fix_grids(crystal)
    symmetry = SymmetryReducedDifferences(crystal, symmetry_tolerance_a)

    def compute_responses(perturbations: np.ndarray) -> np.ndarray:
        deformations = np.eye(3) + perturbations[:, -3:]
        positions_a = (crystal.positions_a + perturbations[:, :-3]) @ deformations
        _, forces, stresses = calculator.evaluate_batch(
            crystal.numbers, crystal.cell_a @ deformations, positions_a
        )
        return np.concatenate([forces, stresses], 1)

    def compute_differences(perturbations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return symmetry.compute_central_differences(
            compute_responses, perturbations, exactly_symmetric=calculator.uses_symmetry
        )

    precision = calculator.precision
    perturbations, responses = compute_differences(precision.strain * symmetry.select_strains())
    strains = _convert_to_voigt(perturbations[:, -3:]) * [1, 1, 1, 2, 2, 2]
    clamped = _fit_linear_map(strains, _convert_to_voigt(responses[:, -3:]))
    force_strain_coupling = _fit_linear_map(strains, responses[:, :-3])

    perturbations, responses = compute_differences(
        precision.displacement_a * symmetry.select_displacements()
    )
    eigenvalues, modes = _compute_ionic_modes(
        -_fit_linear_map(perturbations[:, :-3], responses[:, :-3])
    )
    if eigenvalues[0] < MIN_HESSIAN_EIGENVALUE_EV_PER_A2:
        return None
    couplings = force_strain_coupling @ modes
    ionic_contribution = (couplings / eigenvalues) @ couplings.T / crystal.volume_a3
    return ((clamped + clamped.T) / 2 - ionic_contribution) / GPa


def get_tensor_if_ions_stable(
    tensor_gpa: np.ndarray, force_constants: np.ndarray
) -> np.ndarray | None:
    hessian = force_constants.transpose(0, 2, 1, 3).reshape(3 * len(force_constants), -1)
    return (
        tensor_gpa
        if _compute_ionic_modes(hessian)[0][0] >= MIN_HESSIAN_EIGENVALUE_EV_PER_A2
        else None
    )


def is_positive_definite(tensor_gpa: np.ndarray) -> bool:
    return bool(np.linalg.eigvalsh(tensor_gpa)[0] > MIN_ELASTIC_EIGENVALUE_GPA)


def _compute_ionic_modes(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalize the Hessian, with the zero modes of translation shifted to make it regular."""
    translations = np.tile(np.eye(3), (len(hessian) // 3, len(hessian) // 3))
    return np.linalg.eigh((hessian + hessian.T) / 2 + translations)


def _convert_to_voigt(tensors: np.ndarray) -> np.ndarray:
    return np.einsum("sij,vij->sv", tensors, VOIGT_STRAINS)


def _fit_linear_map(inputs: np.ndarray, responses: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(inputs.reshape(len(inputs), -1), responses.reshape(len(inputs), -1))[0]
