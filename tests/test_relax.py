import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.units import GPa

from bno_workflows import BnoCalculator, ExternalCalculator
from bno_workflows.calculators.base import Calculator, Evaluation
from bno_workflows.calculators.relaxation import is_physical, relax_batch
from bno_workflows.structure.crystal import Crystal


@pytest.mark.parametrize("pressure_gpa", [0, 15])
def test_relaxation_agrees_with_ase(calculator, pressure_gpa):
    atoms = bulk("BN", "wurtzite", 2.6) * (2, 1, 1)
    crystals = [
        Crystal.from_ase(atoms).rattle_atoms(0.06, np.random.default_rng(s)) for s in range(3)
    ]
    atoms.calc = BnoCalculator()
    cell_filter = FrechetCellFilter(atoms, scalar_pressure=pressure_gpa * GPa)
    assert BFGS(cell_filter, logfile=None).run(fmax=1e-3, steps=200)
    enthalpy_ev = atoms.get_potential_energy() + pressure_gpa * GPa * atoms.get_volume()
    for relaxed in relax_batch(calculator, crystals, pressure_gpa):
        assert relaxed.converged
        assert relaxed.enthalpy_ev == pytest.approx(enthalpy_ev / len(atoms), abs=2e-5)
        assert relaxed.crystal.volume_a3 == pytest.approx(atoms.get_volume(), rel=2e-4)


def test_any_ase_calculator_relaxes():
    (relaxed,) = relax_batch(ExternalCalculator(EMT()), [Crystal.from_ase(bulk("Cu", a=3.9))])
    assert relaxed.converged
    assert (4 * relaxed.crystal.volume_a3) ** (1 / 3) == pytest.approx(3.590, abs=0.002)


class CollapsingCalculator(Calculator):
    """Contracts any cell without limit, or returns NaN like a broken model."""

    def __init__(self, value=1.0):
        self.value = value

    def _evaluate_batch(self, numbers, cells_a, positions_a):
        volumes = np.abs(np.linalg.det(cells_a)) * self.value
        stresses = np.tile(self.value * np.eye(3), (len(cells_a), 1, 1))
        return Evaluation(volumes, 0 * positions_a, stresses)

    def check_elements(self, numbers):
        pass

    def get_isolated_atoms_energy_ev(self, numbers):
        return None


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_collapse_is_unconverged_and_unphysical(phases, value):
    (relaxed,) = relax_batch(CollapsingCalculator(value), [phases["c-BN"]])
    assert not relaxed.converged
    assert not is_physical(CollapsingCalculator(value), relaxed)
