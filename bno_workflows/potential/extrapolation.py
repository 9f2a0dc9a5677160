"""Extrapolation grade: the latent-space distance of a structure from the training data.

The distance to the nearest training atom correlates with the error against held-out DFT much better
than the distance to the mean of the training data.
"""

from typing import NamedTuple

import numpy as np

MAX_REFERENCE_ATOM_COUNT = 20_000
UNIT_DISTANCE_QUANTILE = 0.5


class ReferenceFeatures(NamedTuple):
    mean: np.ndarray
    whitening: np.ndarray
    whitened_features: np.ndarray

    @classmethod
    def from_frames(cls, features: list[np.ndarray], formulas: list[str]) -> ReferenceFeatures:
        """Scale distances so that the median frame is at 1 from frames of other compositions."""
        atom_features = np.concatenate(features)
        mean = atom_features.mean(0)
        variances, axes = np.linalg.eigh(np.cov(atom_features.T))
        whitening = axes / np.sqrt(np.maximum(variances, 1e-6 * variances.max()))
        references = (atom_features - mean) @ whitening
        groups = formulas if len(set(formulas)) > 1 else list(map(str, range(len(formulas))))
        atom_groups = np.repeat(groups, [len(frame) for frame in features])
        distances = [
            _compute_nearest_distances(
                (frame - mean) @ whitening, references[atom_groups != group]
            ).max()
            for frame, group in zip(features, groups, strict=True)
        ]
        scale = np.quantile(distances, UNIT_DISTANCE_QUANTILE)
        return cls(*(a.astype(np.float32) for a in (mean, whitening / scale, references / scale)))

    def compute_extrapolation(self, features: np.ndarray) -> float:
        """Return the maximum nearest-reference distance over the atoms of one structure."""
        whitened = ((features - self.mean) @ self.whitening).astype(np.float32)
        return float(_compute_nearest_distances(whitened, self.whitened_features).max())


def _compute_nearest_distances(atom_features: np.ndarray, references: np.ndarray) -> np.ndarray:
    partial = np.einsum("ij,ij->i", references, references) - 2 * atom_features @ references.T
    return np.sqrt(np.maximum(0, partial.min(1) + (atom_features**2).sum(1)))
