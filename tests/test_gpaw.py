"""The real GPAW, installed as it is for users."""

import json
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.io.cube import read_cube_data
from ase.units import Bohr

import bno_workflows as bno
from bno_workflows.calculators import gpaw
from bno_workflows.calculators.gpaw import GpawCalculator, run_gpaw
from bno_workflows.config.settings import GpawSettings
from bno_workflows.properties.verification import run_single_point
from bno_workflows.schemas.results import Result
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.conda_install import GPAW_SERIES, find_gpaw_python, find_mongod
from bno_workflows.utils.files import get_cache_directory

TRAINING_DATA = Path(__file__).parents[1] / "training_data"
DIAMOND_CAMPAIGN = """
space: {elements: [C, N], min_atoms: 2, max_atoms: 2, grid_atoms: 2, grid_step: 2}
search: {structures: 12, population: 6, repeats: 1}
properties: {phonons: finalists}
learning: {max_rounds: 1, trees: 10}
verify:
  depth: full
  calculator: {gpaw: {cutoff_ev: 600, k_spacing_per_a: 0.6}}
"""


@pytest.fixture(autouse=True)
def empty_response_cache(tmp_path, monkeypatch):
    find_gpaw_python()
    find_mongod()
    (tmp_path / "cache").mkdir()
    for path in get_cache_directory().iterdir():
        if path.name != "gpaw-answers":
            (tmp_path / "cache" / path.name).symlink_to(path)
    monkeypatch.setenv("BNO_CACHE_DIR", str(tmp_path / "cache"))


def test_custom_solver_matches_unmodified_gpaw():
    cell_a = [[2.6, 0.1, 0], [1.3, 2.2, 0.1], [0, 0.2, 4.3]]
    request = {
        "series": GPAW_SERIES,
        "job": "forces",
        "cutoff_ev": 400,
        "numbers": [5, 7, 5, 8],
        "cell_a": cell_a,
        "grid_cell_a": cell_a,
        "positions_a": [[0, 0, 0], [0.1, 0, 1.6], [1.3, 0.8, 2.1], [1.3, 0.9, 3.7]],
        "mesh": [3, 2, 1],
        "tight": True,
    }
    actual, expected = (
        json.loads(run_gpaw(json.dumps(request | {"stock": s}))) for s in (False, True)
    )
    assert actual != expected
    assert np.abs(expected["forces_ev_per_a"]).max() > 1
    for key, tolerance in (
        ("energy_ev", 2e-4),
        ("forces_ev_per_a", 5e-3),
        ("stress_ev_per_a3", 1e-4),
    ):
        assert np.array(actual[key]) == pytest.approx(np.array(expected[key]), abs=tolerance)


def test_training_label_is_reproduced_and_cached(monkeypatch):
    label = next(a for a in ase.io.iread(TRAINING_DATA / "gpaw.extxyz") if str(a.symbols) == "BN")
    calculator = GpawCalculator(GpawSettings())
    crystal = Crystal.from_ase(label)
    first = calculator.evaluate_crystals([crystal])
    assert first.energies_ev[0] == pytest.approx(label.get_potential_energy(), abs=1e-3)
    assert first.forces_ev_per_a[0] == pytest.approx(label.get_forces(), abs=0.03)

    monkeypatch.setenv("BNO_GPAW_PYTHON", sys.executable)  # it has no GPAW
    assert calculator.evaluate_crystals([crystal]).energies_ev == first.energies_ev
    with pytest.raises(bno.BnoError, match="No module named 'gpaw'"):
        calculator.evaluate_crystals([crystal.rattle_atoms(0.01, np.random.default_rng(0))])
    assert calculator.fix_grids(crystal).recorder is calculator.recorder
    monkeypatch.setattr(gpaw, "DRIVER_VERSION", gpaw.DRIVER_VERSION + 1)
    with pytest.raises(bno.BnoError, match="No module named 'gpaw'"):
        calculator.evaluate_crystals([crystal])


def test_symmetry_does_not_enlarge_grid_of_elongated_cell():
    cell_a = [[2.4, 0, 0], [0, 2.4, 0], [1.2, 1.2, 8.0]]  # body-centered tetragonal
    crystal = Crystal.from_fractional_coordinates([4], cell_a, [[0, 0, 0]])
    bands = GpawCalculator(GpawSettings(cutoff_ev=300.0, k_spacing_per_a=1.5)).compute_bands(
        crystal
    )
    short_axis_count, _, long_axis_count = bands.band_top_density.shape
    assert long_axis_count > 2 * short_axis_count


def test_unconverged_calculation_gives_result_without_properties(monkeypatch, phases):
    monkeypatch.setattr(gpaw, "run_gpaw", lambda request: b"null")
    settings = bno.Settings().updated({"calculator": {"gpaw": {}}})
    (result,) = bno.evaluate_structures([phases["c-BN"].to_ase()], settings)
    assert (result.reasons, result.hardness_gpa) == (["relaxation did not converge"], None)
    unconverged = Result(
        formula="BN", reduced_formula="BN", level="any", structure=result.structure
    )
    assert not run_single_point(GpawCalculator(GpawSettings()), unconverged).converged


def test_campaign_fully_verifies_diamond(tmp_path, run_command):
    (tmp_path / "diamond.yaml").write_text(DIAMOND_CAMPAIGN)
    stdout = run_command("bno", "run", "diamond.yaml", cwd=tmp_path).stdout
    assert "gpaw:pbe-600-0.6" in stdout
    diamond = bno.read_results(tmp_path / "bno-campaign")[0]
    assert (diamond.finalist, diamond.reasons) == (True, ["known phase diamond"])
    assert diamond.level.startswith("builtin:")
    check, result, electronic = (
        getattr(diamond.verification, part) for part in ("check", "result", "electronic")
    )
    # Published PBE values, and Tran and Blaha's 4.93 eV.
    assert result.density_per_a3 == pytest.approx(8 / 3.573**3, rel=0.015)
    assert (result.bulk_modulus_gpa, result.shear_modulus_gpa) == pytest.approx((433, 519), 0.04)
    assert result.formation_energy_ev == pytest.approx(0, abs=0.003)
    assert (check.gap_ev, electronic.pbe_gap_ev) == pytest.approx((4.15, 4.15), abs=0.3)
    assert electronic.mbj_gap_ev == pytest.approx(4.93, abs=0.25)
    assert [(top.element, top.orbital, top.bonds) for top in electronic.band_top] == [
        ("C", "p", 4)
    ] * 2

    files = tmp_path / "bno-campaign/results/gpaw-pbe-600-0.6/C2-1"
    energies_ev, total, *_ = np.loadtxt(files / "dos.csv", delimiter=",", skiprows=1).T
    occupied = energies_ev < 2
    assert np.trapezoid(total[occupied], energies_ev[occupied]) == pytest.approx(4, abs=0.02)
    density, atoms = read_cube_data(files / "band_top.cube")
    assert density.mean() * atoms.get_volume() / Bohr**3 == pytest.approx(1, abs=0.01)
