"""Finite differences over the symmetry-inequivalent displacements and strains."""

from collections.abc import Callable, Iterator

import numpy as np

from bno_workflows.structure.crystal import VOIGT_STRAINS, Crystal
from bno_workflows.structure.symmetry import SymmetryOperations

TOLERANCE_A = 0.002
MIN_COVERAGE = 0.15  # one perturbation covers a direction by at least a third, or not at all


def symmetrize_crystal(crystal: Crystal) -> Crystal:
    """Impose exact symmetry and the standard origin, without which GPAW finds no symmetry."""
    from ase.spacegroup.symmetrize import refine_symmetry  # slow to load

    atoms = crystal.to_ase()
    dataset = refine_symmetry(atoms, TOLERANCE_A)
    shift = np.linalg.solve(dataset.transformation_matrix, dataset.origin_shift)
    return Crystal.from_fractional_coordinates(
        atoms.numbers, atoms.cell, atoms.get_scaled_positions() + shift
    )


class SymmetryReducedDifferences(SymmetryOperations):
    def select_strains(self) -> np.ndarray:
        basis = np.zeros((6, self.source_indices.shape[1] + 3, 3))
        basis[:, -3:] = VOIGT_STRAINS / np.linalg.norm(VOIGT_STRAINS, axis=(1, 2), keepdims=True)
        return np.array(
            list(self._iter_spanning_perturbations(basis, np.full(len(self.source_indices), True)))
        )

    def select_displacements(self) -> np.ndarray:
        displacements: list[np.ndarray] = []
        for atom in np.unique(self.orbit_representatives):
            basis = np.zeros((3, self.source_indices.shape[1] + 3, 3))
            basis[:, atom] = np.eye(3)
            displacements += self._iter_spanning_perturbations(
                basis, self.source_indices[:, atom] == atom
            )
        return np.array(displacements)

    def compute_central_differences(
        self,
        compute_responses: Callable[[np.ndarray], np.ndarray],
        perturbations: np.ndarray,
        *,
        exactly_symmetric: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return all symmetry images of the perturbations and of their linear responses.

        Symmetry replaces the backward evaluation only if the responses are `exactly_symmetric`.
        A k-point mesh or a grid adds an offset, which cancels only between two real evaluations.
        """
        images = np.array([self.transform_perturbation(forward) for forward in perturbations])
        mismatches = np.abs(images + perturbations[:, None]).max((2, 3))
        needs_backward = np.full(len(perturbations), True)
        if exactly_symmetric:
            needs_backward = mismatches.min(1) > 1e-3 * np.abs(perturbations).max()
        responses = compute_responses(
            np.concatenate([perturbations, -perturbations[needs_backward]])
        )
        backward_responses = iter(responses[len(perturbations) :])
        differences = []
        for index, forward in enumerate(responses[: len(perturbations)]):
            if needs_backward[index]:
                backward = next(backward_responses)
            else:
                backward = self.transform_perturbation(forward)[mismatches[index].argmin()]
            differences.append(self.transform_perturbation((forward - backward) / 2))
        return np.concatenate(images), np.concatenate(differences)

    def _iter_spanning_perturbations(
        self, basis: np.ndarray, operations: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the direction that is least covered by the images so far, until all are covered."""
        coverage = np.zeros((len(basis), len(basis)))
        while True:
            eigenvalues, eigenvectors = np.linalg.eigh(coverage)
            if eigenvalues[0] >= MIN_COVERAGE:
                return
            perturbation = np.tensordot(eigenvectors[:, 0], basis, 1)
            covered = np.einsum(
                "oij,bij->ob", self.transform_perturbation(perturbation)[operations], basis
            )
            coverage += covered.T @ covered / len(covered)
            yield perturbation
