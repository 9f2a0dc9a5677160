"""Finite differences must cancel the offsets that a k-point mesh adds to stress and forces."""

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.units import GPa

from bno_workflows import ExternalCalculator
from bno_workflows.properties.elastic import compute_elastic_tensor_gpa
from bno_workflows.properties.phonons import compute_force_constants
from bno_workflows.structure.crystal import Crystal

CRYSTALS = {
    "fcc": Crystal.from_ase(bulk("Cu", a=3.59, cubic=True)),
    "hcp": Crystal.from_ase(bulk("Cu", "hcp", a=2.54, c=4.14)),
}


class OffsetEmt(EMT):
    def calculate(self, atoms, *args, **kwargs):
        super().calculate(atoms, *args, **kwargs)
        self.results["stress"] += GPa * np.array([0.3, -0.2, 0.1, 0.9, 0.7, -0.8])
        offsets = np.random.default_rng(0).normal(0, 0.02, (len(atoms), 3))
        self.results["forces"] = self.results["forces"] + offsets - offsets.mean(0)


@pytest.mark.parametrize("name", CRYSTALS)
def test_constant_offset_does_not_change_elastic_tensor(name):
    actual, expected = (
        compute_elastic_tensor_gpa(ExternalCalculator(calculator), CRYSTALS[name])
        for calculator in (OffsetEmt(), EMT())
    )
    assert 40 < expected[3, 3] < 100
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", CRYSTALS)
def test_constant_offset_does_not_change_force_constants(name):
    actual, expected = (
        compute_force_constants(ExternalCalculator(calculator), CRYSTALS[name], 5).force_constants
        for calculator in (OffsetEmt(), EMT())
    )
    assert np.abs(expected).max() > 1
    assert actual == pytest.approx(expected, abs=1e-6)
