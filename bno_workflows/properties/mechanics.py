"""Polycrystalline moduli, hardness and toughness from an elastic tensor."""

from typing import NamedTuple

import numpy as np

TOUGHNESS_ALPHA_GPA = 8840.0


class Moduli(NamedTuple):
    """Voigt-Reuss-Hill averages."""

    bulk_gpa: float
    shear_gpa: float
    universal_anisotropy: float


def compute_hill_moduli(tensor_gpa: np.ndarray) -> Moduli:
    def sum_components(matrix: np.ndarray) -> tuple[float, float, float]:
        normal = matrix.diagonal()[:3].sum()
        return normal, (matrix[:3, :3].sum() - normal) / 2, matrix.diagonal()[3:].sum()

    normal, cross, shear = sum_components(tensor_gpa)
    bulk_voigt, shear_voigt = (normal + 2 * cross) / 9, (normal - cross + 3 * shear) / 15
    normal, cross, shear = sum_components(np.linalg.inv(tensor_gpa))
    bulk_reuss, shear_reuss = 1 / (normal + 2 * cross), 15 / (4 * (normal - cross) + 3 * shear)
    return Moduli(
        float(bulk_voigt + bulk_reuss) / 2,
        float(shear_voigt + shear_reuss) / 2,
        float(5 * shear_voigt / shear_reuss + bulk_voigt / bulk_reuss - 6),
    )


def compute_youngs_modulus_gpa(bulk_gpa: float, shear_gpa: float) -> float:
    return 9 * bulk_gpa * shear_gpa / (3 * bulk_gpa + shear_gpa)


def compute_poisson_ratio(bulk_gpa: float, shear_gpa: float) -> float:
    return (3 * bulk_gpa - 2 * shear_gpa) / (6 * bulk_gpa + 2 * shear_gpa)


def compute_chen_hardness_gpa(bulk_gpa: float, shear_gpa: float) -> float:
    """Apply Chen's model with k = G/K, clipped at zero for very soft solids."""
    return max(0.0, 2 * ((shear_gpa / bulk_gpa) ** 2 * shear_gpa) ** 0.585 - 3)


def compute_fracture_toughness_mpa_sqrt_m(
    bulk_gpa: float, shear_gpa: float, density_per_a3: float
) -> float:
    """Apply Mazhnik and Oganov's model."""
    nu = compute_poisson_ratio(bulk_gpa, shear_gpa)
    zeta = (1 - 13.7 * nu + 48.6 * nu**2) / (1 - 15.2 * nu + 70.2 * nu**2 - 81.5 * nu**3)
    stiffness_gpa = zeta * compute_youngs_modulus_gpa(bulk_gpa, shear_gpa)
    volume_m3 = 1e-30 / density_per_a3
    return 1000 * TOUGHNESS_ALPHA_GPA**-0.5 * volume_m3 ** (1 / 6) * stiffness_gpa**1.5
