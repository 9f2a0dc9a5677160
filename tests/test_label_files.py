"""Reading training labels in the key conventions of ASE, MACE and GAP."""

from pathlib import Path

import numpy as np
import pytest

from bno_workflows import BnoError
from bno_workflows.training.dataset import LabelSet

MACE_LABELS, GAP_LABELS = (
    (Path(__file__).parent / "input_files" / f"labels-{name}.extxyz").read_text()
    for name in ("REF", "virial")
)
MATRIX_LABELS = MACE_LABELS.replace("0.01 0.01 0.01 0 0 0", "0.01 0 0 0 0.01 0 0 0 0.01")
LABEL_FILES = {
    "mace.extxyz": MACE_LABELS,
    "gap.XYZ": GAP_LABELS,
    "ase.extxyz": MATRIX_LABELS.replace("REF_", ""),
    "matrix.extxyz": MATRIX_LABELS,
    "predicted.extxyz": MACE_LABELS.replace("REF_energy", "energy=-1 REF_energy"),
    "dft.xyz": GAP_LABELS.replace("forces", "dft_force")
    .replace("energy", "dft_energy")
    .replace("virial", "dft_virial"),
    "blank-lines.extxyz": MACE_LABELS.replace("\n1\n", "\n\n1\n"),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_key_conventions_give_the_same_labels(tmp_path, name):
    (tmp_path / name).write_text(LABEL_FILES[name])
    labels = LabelSet.from_files("x", [tmp_path / name])
    (frame,) = labels.frames
    assert (frame.energy_ev, labels.atom_energies_ev) == (-17.4, {5: -0.3, 7: -3.1})
    assert frame.forces_ev_per_a.tolist() == [[0.1, 0, 0], [-0.1, 0, 0]]
    assert frame.virial_ev == pytest.approx(-0.117 * np.eye(3), abs=1e-3)


def test_frame_without_stress_is_rejected(tmp_path):
    (tmp_path / "a.extxyz").write_text(MACE_LABELS.replace("REF_stress", "other"))
    with pytest.raises(BnoError, match="both stress and virial"):
        LabelSet.from_files("x", [tmp_path / "a.extxyz"])
