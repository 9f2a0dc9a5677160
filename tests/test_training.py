import json
import os
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from bno_workflows import BnoCalculator, BnoError, train_potential
from bno_workflows.training.dataset import LabelSet

TRAINING_DATA = Path(__file__).parents[1] / "training_data"
ALLOY_SETTINGS = """
space: {elements: [Ni, Cu], min_atoms: 3, max_atoms: 5, even_electrons: false}
search: {structures: 12, population: 6}
verify:
  calculator: {ase: ase.calculators.emt.EMT, atom_energies_ev: calculate}
"""


def create_copper_frame(seed, shift_ev=0.0):
    """Return an EMT-labeled frame with its energy shifted by `shift_ev` per atom."""
    atoms = bulk("Cu", a=np.random.default_rng(seed).uniform(3.45, 3.75), cubic=True)
    atoms.rattle(0.08, seed=seed)
    atoms.calc = EMT()
    energy_ev = atoms.get_potential_energy() + shift_ev * len(atoms)
    labels = {"energy": energy_ev, "forces": atoms.get_forces(), "stress": atoms.get_stress()}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def create_isolated_atom():
    atom = Atoms("Cu")
    atom.calc = SinglePointCalculator(atom, energy=3.51)
    return atom


def test_train_command_fits_new_element_with_separate_levels(tmp_path, run_command):
    ase.io.write(
        tmp_path / "a.extxyz",
        [create_isolated_atom(), *(create_copper_frame(seed) for seed in range(20))],
    )
    ase.io.write(
        tmp_path / "b.extxyz",
        [create_isolated_atom(), *(create_copper_frame(s, 1.0) for s in range(20, 60))],
    )
    labels = "emt=a.extxyz", "shifted=b.extxyz"
    run_command(
        "bno", "potential", "train", *labels, "--out", "cu.npz", "--steps", 400, cwd=tmp_path
    )

    for expected in map(create_copper_frame, range(100, 104)):
        predicted = expected.copy()
        predicted.calc = BnoCalculator(tmp_path / "cu.npz")
        assert predicted.get_potential_energy() == pytest.approx(
            expected.get_potential_energy(), abs=0.2
        )
        error = np.abs(predicted.get_forces() - expected.get_forces()).mean()
        assert error < 0.3 * np.abs(expected.get_forces()).mean()
    extrapolation = predicted.calc.get_extrapolation
    assert extrapolation(create_copper_frame(0)) < 0.05  # a training frame
    typical = np.median([extrapolation(create_copper_frame(seed)) for seed in range(100, 120)])
    assert 0.5 < typical < 2
    predicted.set_cell(predicted.cell * 0.85, scale_atoms=True)
    assert extrapolation(predicted) > 4 * typical


def test_labels_require_isolated_atoms(tmp_path):
    ase.io.write(tmp_path / "a.extxyz", [create_copper_frame(0), create_copper_frame(1)])
    with pytest.raises(BnoError, match="no isolated-atom energy for Cu"):
        LabelSet.from_files("emt", [tmp_path / "a.extxyz"])


def test_train_command_rejects_existing_output_file(tmp_path, get_cli_error):
    (tmp_path / "p.npz").write_text("mine")
    assert "exists" in get_cli_error("potential", "train", "a=b", "--out", tmp_path / "p.npz")
    assert (tmp_path / "p.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("steps", 0),
        ("steps", 1.5),
        ("learning_rate", -0.1),
        ("learning_rate", float("nan")),
        ("share", 0),
        ("share", 1.5),
        ("seed", -1),
    ],
)
def test_train_potential_rejects_out_of_range_argument(tmp_path, name, value):
    with pytest.raises(BnoError, match=f"{name} must be .*, got {value}"):
        train_potential({"emt": "a.extxyz"}, tmp_path / "p.npz", **{name: value})


def test_train_potential_reads_single_path_as_one_file(tmp_path):
    path = tmp_path / "a.extxyz"
    ase.io.write(path, [create_isolated_atom(), create_copper_frame(0)])
    with pytest.raises(BnoError, match="at least 2 structures, got 1"):
        train_potential({"emt": str(path)}, tmp_path / "p.npz")


def test_label_set_rejects_mixed_levels(tmp_path):
    for name in "ab":
        frame = create_copper_frame(0)
        frame.info["level"] = f"level-{name}"
        ase.io.write(tmp_path / f"{name}.extxyz", [create_isolated_atom(), frame])
    with pytest.raises(BnoError, match="different levels: level-a and level-b"):
        LabelSet.from_files("one", [tmp_path / "a.extxyz", tmp_path / "b.extxyz"])


def test_held_out_compositions_are_not_trained_on(tmp_path):
    labels = LabelSet.from_files(
        "gpaw", [TRAINING_DATA / "gpaw.extxyz", TRAINING_DATA / "gpaw_atoms.extxyz"]
    )
    training_set, held_out_set = labels.split_by_composition(0.1, 20)
    assert 20 <= len(held_out_set.frames) <= 0.1 * len(labels.frames)
    assert len(training_set.frames) + len(held_out_set.frames) == len(labels.frames)
    training_set.validate_held_out_set(held_out_set)
    with pytest.raises(BnoError, match="both held out and trained on"):
        labels.validate_held_out_set(held_out_set)


def test_second_active_learning_iteration_reduces_error(tmp_path, run_command, get_cli_error):
    (tmp_path / "alloy.yaml").write_text(ALLOY_SETTINGS)
    label = "potential", "label", "--settings", "alloy.yaml"
    run_command("bno", *label, "--compositions", 8, "--each", 4, "--dir", "first", cwd=tmp_path)
    first = ase.io.read(tmp_path / "first/results/labels.extxyz", ":")
    assert len(first) == 2 + 8 * 4
    assert {frame.info["level"][:7] for frame in first} == {"ase:EMT"}
    recomputed = first[-1].copy()
    recomputed.calc = EMT()
    assert first[-1].get_stress() == pytest.approx(recomputed.get_stress(), abs=1e-6)
    assert "not labeled with each=2" in get_cli_error(
        *label, "--each", 2, "--dir", "first", cwd=tmp_path
    )

    train = "potential", "train", "emt=first/results/labels.extxyz", "--start-from", "bundled"
    run_command("bno", *train, "--steps", 400, "--out", "alloy.npz", cwd=tmp_path)
    second = *label, "Ni2Cu2", "Ni3Cu", "--potential", "alloy.npz", "--dir", "second"
    run_command("bno", *second, "--submit", cwd=tmp_path)
    run_command("rlaunch", "rapidfire", cwd=tmp_path / "second")
    run_command("bno", *second, cwd=tmp_path)
    run_command("bno", "database", "stop", "--dir", "second", cwd=tmp_path)

    def compute_errors_ev(potential):
        validate = "potential", "validate", "second/results/labels.extxyz", "--potential", potential
        errors = json.loads(run_command("bno", *validate, "--json", cwd=tmp_path).stdout)
        assert {error["formula"] for error in errors} == {"Ni2Cu2", "Ni3Cu"}
        return [abs(error["energy_ev"]) for error in errors]

    # The searches find spurious minima of the first potential, and their labels remove them.
    label_arguments = [
        f"emt={iteration}/results/labels.extxyz" for iteration in ("first", "second")
    ]
    options = "--start-from", "alloy.npz", "--steps", 400, "--out", "refined.npz"
    run_command("bno", "potential", "train", *label_arguments, *options, cwd=tmp_path)
    assert np.mean(compute_errors_ev("refined.npz")) < np.mean(compute_errors_ev("alloy.npz")) / 4


@pytest.mark.skipif("BNO_SAMPLE_FILES" not in os.environ, reason="needs real VASP outputs")
def test_label_set_rejects_invalid_vasp_runs():
    def read_labels(*names):
        runs = Path(os.environ["BNO_SAMPLE_FILES"], "vasp")
        return LabelSet.from_files(
            "vasp", [runs / name / "vasprun.xml.gz" for name in names], {14: -0.9}
        )

    assert len(read_labels("elastic_ibrion6_Si8").frames) == 15
    for names, cause in [
        (["fail_electronic_unconverged"], "did not converge"),
        (["mbj_TiNBr"], "no total energy"),
        (["fail_truncated"], "gives no structures"),
        (["dfpt_Si16", "elastic_ibrion6_Si8"], "different levels"),
    ]:
        with pytest.raises(BnoError, match=cause):
            read_labels(*names)
