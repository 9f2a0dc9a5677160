"""Compute labels and write them as extended XYZ tagged with their level of theory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress

from bno_workflows.calculators.base import Calculator, create_label
from bno_workflows.errors import NotConvergedError
from bno_workflows.schemas.training import Label
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.files import create_atomic_path


def compute_label(calculator: Calculator, crystal: Crystal) -> Label | None:
    """Return the label of `crystal`, or None if the calculation does not converge."""
    try:
        evaluation = calculator.evaluate_crystals([crystal])
    except NotConvergedError:
        return None
    if not np.isfinite(sum(values.sum() for values in evaluation)):
        return None
    atom_energies_ev = {
        chemical_symbols[z]: energy_ev
        for z in np.unique(crystal.numbers)
        if (energy_ev := calculator.get_isolated_atoms_energy_ev(np.array([z]))) is not None
    }
    return create_label(crystal, evaluation).model_copy(
        update={"atom_energies_ev": atom_energies_ev}
    )


def write_labels(path: Path, labels: Iterable[Label], level: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_atomic_path(path) as temporary_path, temporary_path.open("w") as file:
        for frame in _generate_frames(labels, level):
            ase.io.write(file, frame, format="extxyz")


def _generate_frames(labels: Iterable[Label], level: str) -> Iterator[Atoms]:
    written_symbols: set[str] = set()
    for label in labels:
        for symbol in sorted(set(label.atom_energies_ev) - written_symbols):
            written_symbols.add(symbol)
            yield _create_frame(Atoms(symbol), level, energy=label.atom_energies_ev[symbol])
        yield _create_frame(
            Crystal.from_dict(label.structure).to_ase(),
            level,
            energy=label.energy_ev_per_cell,
            forces=np.array(label.forces_ev_per_a),
            stress=full_3x3_to_voigt_6_stress(label.stress_ev_per_a3),
        )


def _create_frame(atoms: Atoms, level: str, **values: object) -> Atoms:
    atoms.info["level"] = level
    atoms.calc = SinglePointCalculator(atoms, **values)
    return atoms
