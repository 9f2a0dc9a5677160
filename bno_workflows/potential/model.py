"""A trained potential: its file, and its evaluation on batches of structures."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from bno_workflows.errors import BnoError
from bno_workflows.potential.batching import build_batches
from bno_workflows.potential.compilation_cache import CompiledNetwork
from bno_workflows.potential.extrapolation import ReferenceFeatures
from bno_workflows.potential.network import FEATURE_COUNT, Weights
from bno_workflows.structure.symmetry import SymmetryOperations
from bno_workflows.utils.files import write_atomically

FORMAT_VERSION = 2  # version 1 has no error curve
MAX_CHUNK_ATOM_COUNT = 2000  # bounds memory use
_MECHANICAL_COLUMNS = slice(0, 13)  # energy, force (3) and virial (9)
_FEATURE_COLUMNS = slice(13, 13 + FEATURE_COUNT)
_REFERENCE_KEYS = "feature_mean", "feature_whitening", "known_features"  # .npz keys, in field order


@dataclass(frozen=True)
class Potential:
    """Network weights and their metadata. Evaluation uses the first of `levels`."""

    weights: Weights
    numbers: np.ndarray  # atomic numbers, ascending
    levels: tuple[str, ...]
    atom_energies_ev: np.ndarray  # (elements,), isolated atoms at the first level
    reference_features: ReferenceFeatures | None  # None only during training
    error_curve_ev: np.ndarray | None = None  # a and b of a + b extrapolation²

    @classmethod
    def from_file(cls, path: Path) -> Potential:
        try:
            with np.load(path) as file:
                arrays = dict(file)
            if arrays.pop("format_version") > FORMAT_VERSION:
                raise BnoError(f"The potential {path} needs a newer release of bno-workflows.")
            names = [name for name in arrays if name.startswith("weights/")]
            weights = {name.removeprefix("weights/"): arrays.pop(name) for name in names}
            references = ReferenceFeatures(*(arrays.pop(key) for key in _REFERENCE_KEYS))
            levels = tuple(arrays.pop("levels").tolist())
            return cls(weights, levels=levels, reference_features=references, **arrays)
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise BnoError(f"{path} is not a potential made by `bno potential train`.") from error

    def write_file(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"weights/{name}": w for name, w in self.weights.items()}
        assert self.reference_features is not None
        arrays |= dict(zip(_REFERENCE_KEYS, self.reference_features, strict=True))
        if self.error_curve_ev is not None:
            arrays["error_curve_ev"] = self.error_curve_ev
        buffer = io.BytesIO()
        np.savez(
            buffer,
            format_version=FORMAT_VERSION,
            numbers=self.numbers,
            levels=self.levels,
            atom_energies_ev=self.atom_energies_ev,
            **arrays,
        )
        write_atomically(path, buffer.getvalue())

    def get_species_indices(self, numbers: np.ndarray) -> np.ndarray:
        if missing := sorted(set(numbers.tolist()) - set(self.numbers.tolist())):
            raise BnoError(
                f"The potential has no {', '.join(chemical_symbols[z] for z in missing)}; "
                "it supports "
                f"{', '.join(chemical_symbols[z] for z in self.numbers)}. "
                "For other elements, set `calculator` in a settings file."
            )
        return np.searchsorted(self.numbers, numbers)

    def evaluate_batch(
        self,
        numbers: np.ndarray,
        cells_a: np.ndarray,
        positions_a: np.ndarray,
        symmetries: Sequence[SymmetryOperations] | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the energy (eV), forces (eV/Å) and stress (eV/Å³) of each structure."""
        outputs = self._compute_atom_outputs(
            numbers, cells_a, positions_a, _MECHANICAL_COLUMNS, symmetries
        )
        totals = outputs.sum(1)
        responses = np.concatenate([outputs[..., 1:4], totals[:, 4:].reshape(-1, 3, 3)], 1)
        for response, symmetry in zip(responses, symmetries or (), strict=False):
            if len(symmetry.rotations) > 1:
                response[:] = symmetry.transform_perturbation(response).mean(0)
        virials = responses[:, -3:]
        volumes = np.abs(np.linalg.det(cells_a))
        return (
            totals[:, 0] + self.atom_energies_ev[self.get_species_indices(numbers)].sum(),
            responses[:, :-3],
            (virials + virials.transpose(0, 2, 1)) / (-2 * volumes[:, None, None]),
        )

    def compute_features(
        self, numbers: np.ndarray, cell_a: np.ndarray, positions_a: np.ndarray
    ) -> np.ndarray:
        """Return the final-layer features of each atom of one structure."""
        return self._compute_atom_outputs(
            numbers, cell_a[None], positions_a[None], _FEATURE_COLUMNS
        )[0]

    def compute_extrapolation(
        self, numbers: np.ndarray, cell_a: np.ndarray, positions_a: np.ndarray
    ) -> float:
        assert self.reference_features is not None
        return self.reference_features.compute_extrapolation(
            self.compute_features(numbers, cell_a, positions_a)
        )

    def estimate_energy_error_ev(self, extrapolation: float) -> float | None:
        """Return the 90th percentile of the held-out energy error per atom at `extrapolation`."""
        if self.error_curve_ev is None:
            return None
        return float(self.error_curve_ev @ [1, extrapolation**2])

    def _compute_atom_outputs(
        self,
        numbers: np.ndarray,
        cells_a: np.ndarray,
        positions_a: np.ndarray,
        columns: slice,
        symmetries: Sequence[SymmetryOperations] | None = None,
    ) -> np.ndarray:
        species = self.get_species_indices(numbers)
        chunk_size = max(1, MAX_CHUNK_ATOM_COUNT // len(numbers))
        outputs = np.zeros((len(cells_a) * len(numbers), columns.stop - columns.start))
        for start in range(0, len(cells_a), chunk_size):
            chunk = slice(start, start + chunk_size)
            chunk_symmetries = symmetries and symmetries[chunk]
            for rows, batch in build_batches(
                numbers, species, cells_a[chunk], positions_a[chunk], chunk_symmetries
            ):
                batch_outputs = self._network(batch)
                outputs[start * len(numbers) + rows] = batch_outputs[: len(rows), columns]
        return outputs.reshape(len(cells_a), len(numbers), -1)

    @cached_property
    def _network(self) -> CompiledNetwork:
        return CompiledNetwork(self.weights)
