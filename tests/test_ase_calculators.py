"""External ASE calculators: run directories, failures and reference phases."""

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.calculator import FileIOCalculator
from ase.calculators.emt import EMT

import bno_workflows as bno
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.properties import formation_energy
from bno_workflows.properties.pipeline import run_relaxation
from bno_workflows.structure.crystal import Crystal

SETTINGS = bno.Settings().updated({"properties": {"phonons": "none"}})
COPPER = Crystal.from_ase(bulk("Cu"))


class ShellCalculator(FileIOCalculator):
    """Runs a command that reads `pseudo_dir`, and returns EMT's results."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, pseudo_dir, xc):
        super().__init__(command=f"cat '{pseudo_dir}/{xc}' > program.out 2> program.err")

    def read_results(self):
        emt = EMT()
        emt.calculate(self.atoms)
        self.results = emt.results


class NoLayersCalculator(bno.BnoCalculator):
    """Fails for h-BN, and records the formulas that it evaluates."""

    def __init__(self):
        super().__init__()
        self.formulas = set()

    def calculate(self, atoms, *args):
        self.formulas.add(atoms.get_chemical_formula(empirical=True))
        if atoms.get_volume() / len(atoms) > 8:
            raise RuntimeError("too many bands\nare not converged")
        super().calculate(atoms, *args)


def test_program_runs_in_its_own_directory_and_reports_its_error(tmp_path, monkeypatch):
    (tmp_path / "shell/pseudo").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "shell")
    for name in "PBE", "pseudo/PBE":
        (tmp_path / "shell" / name).write_text(name)
    settings = CalculatorSettings(
        ase=f"{__name__}.ShellCalculator", arguments={"pseudo_dir": "pseudo", "xc": "PBE"}
    )
    calculator = create_calculator(settings, WorkerEnvironment(work_dir=str(tmp_path / "work")))
    calculator.evaluate_crystals([COPPER])
    (output,) = tmp_path.glob("**/program.out")
    assert (output.parent.parent, output.read_text()) == (tmp_path / "work/ase", "pseudo/PBE")

    (tmp_path / "shell/pseudo/PBE").unlink()
    with pytest.raises(bno.BnoError, match=r"failed for Cu.*program\.err: cat: .*No such file"):
        calculator.evaluate_crystals([COPPER.rattle_atoms(0.01, np.random.default_rng(0))])


def test_in_process_calculator_leaves_no_run_directory(tmp_path):
    settings = CalculatorSettings(ase="ase.calculators.emt.EMT")
    calculator = create_calculator(settings, WorkerEnvironment(work_dir=str(tmp_path)))
    calculator.evaluate_crystals([COPPER])
    assert not list(tmp_path.glob("ase/*"))


def test_failed_reference_phase_does_not_lose_a_standalone_result(phases, caplog):
    calculator = bno.ExternalCalculator(NoLayersCalculator())
    calculator.check_elements(phases["c-BN"].numbers)
    calculator.ase_calculator.formulas.clear()
    (result,) = bno.evaluate_structures([phases["c-BN"].to_ase()], SETTINGS, calculator=calculator)
    assert result.hardness_gpa > 55
    assert result.formation_energy_ev == pytest.approx(0, abs=1e-3)
    assert result.energy_above_hull_ev is None
    assert "h-BN failed" in caplog.text
    assert calculator.ase_calculator.formulas == {"BN"}
    # A campaign retries the step instead of storing an incomplete result.
    with pytest.raises(bno.BnoError, match="RuntimeError: too many bands are not converged"):
        run_relaxation(calculator, phases["c-BN"], SETTINGS)


@pytest.mark.parametrize("formula", ["BN", "B13N2", "B6N4O3", "B9N9O", "BC2N", "B2CO", "BCNO"])
def test_omitted_reference_phases_do_not_change_the_hull(formula, phases):
    numbers = np.array(parse_formula(formula))
    estimates_ev = formation_energy.ESTIMATED_FORMATION_ENERGIES_EV
    assert set(estimates_ev) == set(phases)
    selected = formation_energy.select_competing_phases(tuple(numbers), layered=True)
    assert len(selected) < len(formation_energy.select_reference_phases(numbers)) or "C" in formula
    rng = np.random.default_rng(0)
    for _ in range(10):
        energies_ev = {name: value + rng.uniform(-0.1, 0.1) for name, value in estimates_ev.items()}
        actual, expected = (
            ConvexHull(
                [phases[name].numbers for name in names], [energies_ev[name] for name in names]
            ).get_energy_ev(numbers)
            for names in (selected, phases)
        )
        assert actual == pytest.approx(expected, abs=1e-9)
