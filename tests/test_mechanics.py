import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.elasticity import ElasticTensor

from bno_workflows.properties import mechanics

# Table 1 of Chen, Vohra and Chen, ACS Omega 7, 21035 (2022): density, K, G, E, ν, K_IC, H.
TABLE_1 = {
    "B5N3O2": (0.151, 286, 257, 593, 0.155, 4.38, 42),
    "B5N3O3": (0.150, 279, 255, 586, 0.150, 4.09, 43),
    "B6N4O2": (0.156, 322, 284, 658, 0.160, 5.26, 44),
    "B6N4O3": (0.155, 292, 268, 616, 0.149, 4.33, 45),
    "B7N5O2": (0.146, 272, 241, 559, 0.157, 4.09, 40),
    "B7N5O3": (0.158, 306, 283, 649, 0.147, 4.54, 47),
    "B9N7O2": (0.161, 330, 296, 683, 0.154, 5.31, 46),
    "B9N7O3": (0.160, 318, 301, 688, 0.140, 4.42, 50),
    "c-BN": (0.168, 373, 383, 856, 0.118, 4.73, 64),
    "B2O3": (0.101, 35, 33, 75, 0.127, 0.14, 12),
}


@pytest.mark.parametrize("crystal", TABLE_1)
def test_derived_columns_follow_from_published_moduli(crystal):
    """K and G are published rounded, so each column must be reached within their rounding."""
    density, bulk, shear, *published = TABLE_1[crystal]
    corners = np.array(
        [
            [
                mechanics.compute_youngs_modulus_gpa(k, g),
                mechanics.compute_poisson_ratio(k, g),
                mechanics.compute_fracture_toughness_mpa_sqrt_m(k, g, density),
                mechanics.compute_chen_hardness_gpa(k, g),
            ]
            for k in (bulk - 0.5, bulk + 0.5)
            for g in (shear - 0.5, shear + 0.5)
        ]
    )
    rounding = np.array([0.5, 0.0005, 0.015, 0.5])  # K_IC also inherits the density's
    if crystal == "B2O3":  # its published ν, and so its K_IC, do not follow from its K and G
        rounding[1:3] = 0.007, 0.02
    assert (corners.min(0) - rounding <= published).all()
    assert (corners.max(0) + rounding >= published).all()


@given(st.integers(0, 10**6))
def test_averages_agree_with_pymatgen(seed):
    root = np.random.default_rng(seed).normal(0, 8, (6, 6))
    tensor = root @ root.T + 20 * np.eye(6)
    pymatgen_tensor = ElasticTensor.from_voigt(tensor)
    expected = pymatgen_tensor.k_vrh, pymatgen_tensor.g_vrh, pymatgen_tensor.universal_anisotropy
    assert mechanics.compute_hill_moduli(tensor) == pytest.approx(expected)


def test_hardness_is_never_negative():
    assert mechanics.compute_chen_hardness_gpa(100, 5) == 0
