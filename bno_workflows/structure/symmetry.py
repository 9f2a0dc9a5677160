"""The symmetry operations of a crystal.

They act on a perturbation, an array of shape (atoms + 3, 3): one vector per atom, then a tensor.
"""

from functools import cached_property

import numpy as np
import spglib

from bno_workflows.structure.crystal import Crystal


class SymmetryOperations:
    def __init__(self, crystal: Crystal, tolerance_a: float | None) -> None:
        """Find the operations within `tolerance_a`, or only the identity if it is None."""
        dataset = tolerance_a and spglib.get_symmetry(crystal.to_spglib(), tolerance_a)
        lattice_rotations = dataset["rotations"] if dataset else np.eye(3)[None]
        translations = dataset["translations"] if dataset else np.zeros((1, 3))
        self.rotations = crystal.cell_a.T @ lattice_rotations @ np.linalg.inv(crystal.cell_a.T)
        coordinates = crystal.fractional_coordinates
        source_indices = []
        for rotation, translation in zip(lattice_rotations, translations, strict=True):
            offsets = coordinates[:, None] - (coordinates @ rotation.T + translation)
            source_indices.append(
                (((offsets - offsets.round()) @ crystal.cell_a) ** 2).sum(2).argmin(1)
            )
        self.source_indices = np.array(
            source_indices
        )  # [operation, i] is the atom that is mapped onto atom i

    def transform_perturbation(self, perturbation: np.ndarray) -> np.ndarray:
        vectors = perturbation[self.source_indices] @ self.rotations.transpose(0, 2, 1)
        tensors = self.rotations @ perturbation[-3:] @ self.rotations.transpose(0, 2, 1)
        return np.concatenate([vectors, tensors], 1)

    @cached_property
    def orbit_representatives(self) -> np.ndarray:
        """The lowest index in the orbit of each atom."""
        return self.source_indices.min(0)

    @cached_property
    def orbit_rotations(self) -> np.ndarray:
        """For each atom, a rotation that maps its orbit representative onto it."""
        return self.rotations[self.source_indices.argmin(0)].astype(np.float32)

    @property
    def orbit_fraction(self) -> float:
        return len(set(self.orbit_representatives.tolist())) / len(self.orbit_representatives)
