"""Labeled training structures: reading, splitting and sampling probabilities."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.stress import voigt_6_to_full_3x3_stress
from monty.io import zopen

from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.composition.formula import format_formula
from bno_workflows.errors import BnoError
from bno_workflows.structure.formats.extxyz import iter_extxyz_frames
from bno_workflows.structure.validation import is_isolated_atom

# MACE and GAP prefix the reference labels; an unprefixed key may be a model's prediction.
LABEL_KEY_PREFIXES = ("ref_", "dft_", "")
HULL_SCALE_EV = 0.35
FORCE_SCALE_EV_PER_A = 3.0


@dataclass(frozen=True)
class Frame:
    numbers: np.ndarray
    cell_a: np.ndarray
    positions_a: np.ndarray
    energy_ev: float
    forces_ev_per_a: np.ndarray
    virial_ev: np.ndarray

    @classmethod
    def from_ase(cls, atoms: Atoms) -> Frame:
        labels = _collect_labels(atoms)
        if "forces" not in labels or not labels.keys() & {"stress", "virial", "virials"}:
            raise ValueError(f"a frame of {atoms.symbols} lacks forces, or both stress and virial")
        volume_a3 = atoms.get_volume()  # raises for a frame without a cell
        if "stress" in labels:
            virial_ev = -_convert_to_matrix(labels["stress"]) * volume_a3
        else:
            virial_ev = _convert_to_matrix(labels.get("virial", labels.get("virials")))
        energy_ev = float(labels["energy"])
        forces = np.reshape(labels["forces"], atoms.positions.shape)
        if not np.isfinite(energy_ev + forces.sum() + virial_ev.sum() + atoms.positions.sum()):
            raise ValueError(f"a value in a frame of {atoms.symbols} is not a number")
        return cls(atoms.numbers, atoms.cell.array, atoms.positions, energy_ev, forces, virial_ev)

    @property
    def composition(self) -> str:
        return format_formula(self.numbers.tolist(), reduced=True)


@dataclass(frozen=True)
class LabelSet:
    """All labels at one level of theory."""

    level: str
    frames: list[Frame]
    atom_energies_ev: dict[int, float]
    file_levels: frozenset[str]  # the level names stored in the files

    @classmethod
    def from_files(
        cls, level: str, paths: Sequence[Path], atom_energies_ev: Mapping[int, float] | None = None
    ) -> LabelSet:
        """Read labels. An isolated-atom frame overrides its element in `atom_energies_ev`."""
        frames: list[Frame] = []
        file_levels: set[str] = set()
        atom_energies_ev = dict(atom_energies_ev or {})
        for path in paths:
            try:
                if path.suffix.lower() == ".npz":
                    frames += _read_npz_frames(path)
                    continue
                if ".xml" in map(str.lower, path.suffixes):
                    file_levels.add(_read_vasp_level(path))
                for atoms in _iter_atoms(path):
                    if "level" in atoms.info:
                        file_levels.add(str(atoms.info["level"]))
                    if is_isolated_atom(atoms):
                        energy_ev = float(_collect_labels(atoms)["energy"])
                        atom_energies_ev[int(atoms.numbers[0])] = energy_ev
                    else:
                        frames.append(Frame.from_ase(atoms))
            except Exception as error:  # ASE's readers raise many exception types
                raise BnoError(
                    f"{path} gives no structures with valid energy, forces and stress: {error}"
                ) from error
        if not frames:
            raise BnoError(f"{', '.join(map(str, paths))}: no labeled structure.")
        _validate_single_level(file_levels, level)
        atomic_numbers = {int(z) for frame in frames for z in frame.numbers}
        if missing_numbers := sorted(atomic_numbers - set(atom_energies_ev)):
            raise BnoError(
                f"Level {level} has no isolated-atom energy for "
                f"{', '.join(chemical_symbols[z] for z in missing_numbers)}: add a single-atom "
                'frame with pbc="F F F" and its energy.'
            )
        return cls(level, frames, atom_energies_ev, frozenset(file_levels))

    def split_by_composition(
        self, max_fraction: float, min_frame_count: int
    ) -> tuple[LabelSet, LabelSet]:
        """Return a training set and a held-out set that have no composition in common.

        The held-out set has at most `max_fraction` of the frames, and is empty if it would have
        fewer than `min_frame_count`. Hash order keeps the split stable as labels are added.
        """
        frame_counts = Counter(frame.composition for frame in self.frames)
        held_out_formulas = set()
        held_out_count = 0
        for formula in sorted(frame_counts, key=lambda formula: zlib.crc32(formula.encode())):
            if held_out_count + frame_counts[formula] <= max_fraction * len(self.frames):
                held_out_formulas.add(formula)
                held_out_count += frame_counts[formula]
        if held_out_count < min_frame_count:
            return self, replace(self, frames=[])
        held_out = [frame for frame in self.frames if frame.composition in held_out_formulas]
        training = [frame for frame in self.frames if frame.composition not in held_out_formulas]
        return replace(self, frames=training), replace(self, frames=held_out)

    def validate_held_out_set(self, held_out: LabelSet) -> None:
        _validate_single_level(self.file_levels | held_out.file_levels, self.level)
        formulas = {frame.composition for frame in self.frames}
        if common := sorted(formulas & {frame.composition for frame in held_out.frames}):
            raise BnoError(
                f"{common[0]} is both held out and trained on, which would bias the errors low."
            )

    def compute_binding_energy_ev(self, frame: Frame) -> float:
        return frame.energy_ev - sum(self.atom_energies_ev[z] for z in frame.numbers.tolist())

    def compute_energies_above_hull_ev(self) -> np.ndarray:
        """Return each frame's energy per atom above the convex hull of this set."""
        energies_ev = np.array([frame.energy_ev / len(frame.numbers) for frame in self.frames])
        # In order of decreasing energy, the last frame of a composition is its lowest.
        lowest = {self.frames[index].composition: index for index in np.argsort(-energies_ev)}
        indices = list(lowest.values())
        hull = ConvexHull(
            [self.frames[index].numbers for index in indices], energies_ev[indices].tolist()
        )
        above_hull_ev = [
            hull.get_energy_above_hull_ev(frame.numbers, energy_ev)
            for frame, energy_ev in zip(self.frames, energies_ev, strict=True)
        ]
        return np.array(above_hull_ev).clip(0)

    def compute_sampling_probabilities(self) -> np.ndarray:
        """Favor frames near the hull and near equilibrium, which determine the results."""
        mean_forces = np.array([np.abs(frame.forces_ev_per_a).mean() for frame in self.frames])
        weights = (1 + self.compute_energies_above_hull_ev() / HULL_SCALE_EV) ** -1.5
        weights /= 1 + mean_forces / FORCE_SCALE_EV_PER_A
        return weights / weights.sum()


def _validate_single_level(file_levels: Collection[str], level: str) -> None:
    if len(file_levels) > 1:
        raise BnoError(
            f"The labels under `{level}` are of different levels: "
            f"{' and '.join(sorted(file_levels))}. Give each level a separate name."
        )


def _read_vasp_level(path: Path) -> str:
    """Also check convergence, which ASE's reader does not."""
    from bno_workflows.calculators.vasp.outputs import VaspRun  # imports pymatgen

    run = VaspRun(path)
    if len(run.converged_steps) < len(run.xml.ionic_steps):  # labels may come without an OUTCAR
        raise ValueError("the SCF loop of an ionic step did not converge")
    return run.get_validated_level()


def _iter_atoms(path: Path) -> Iterator[Atoms]:
    if {".xyz", ".extxyz"} & {suffix.lower() for suffix in path.suffixes}:
        with zopen(path, mode="rt", encoding="utf-8-sig") as file:
            yield from iter_extxyz_frames(map(str, file))
    else:
        yield from ase.io.iread(path, do_not_split_by_at_sign=True)


def _collect_labels(atoms: Atoms) -> dict[str, Any]:
    """Return the values whose keys share the energy's prefix, by lowercase key without it."""
    results = atoms.calc.results if atoms.calc else {}
    values = {key.lower(): value for key, value in (atoms.info | atoms.arrays | results).items()}
    for prefix in LABEL_KEY_PREFIXES:
        if f"{prefix}energy" in values:
            keys = (key for key in values if key.startswith(prefix))
            labels = {key.removeprefix(prefix): values[key] for key in keys}
            if "force" in labels:  # the key that GAP uses
                labels.setdefault("forces", labels["force"])
            return labels
    raise ValueError(f"a frame of {atoms.symbols} has no energy, REF_energy or dft_energy")


def _convert_to_matrix(tensor: Any) -> np.ndarray:
    """Accept six Voigt components or nine Cartesian ones."""
    components = np.ravel(tensor).astype(float)
    if len(components) == 6:
        return voigt_6_to_full_3x3_stress(components)
    return components.reshape(3, 3)


def _read_npz_frames(path: Path) -> Iterator[Frame]:
    with np.load(path) as file:
        arrays = dict(file)
    offsets = [0, *accumulate(arrays["natoms"].tolist())]
    for index, (start, stop) in enumerate(pairwise(offsets)):
        yield Frame(
            arrays["numbers"][start:stop].astype(int),
            arrays["cell"][index].astype(float),
            arrays["positions"][start:stop].astype(float),
            float(arrays["energy"][index]),
            arrays["forces"][start:stop].astype(float),
            arrays["virial"][index].astype(float),
        )
