"""Models of cohesive energy, density and hardness over composition."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bno_workflows.composition.formula import get_atomic_fractions
from bno_workflows.config.settings import Settings
from bno_workflows.learning.features import (
    compute_charge_balance_features,
    compute_composition_features,
)
from bno_workflows.schemas.results import Result

TARGETS = ("cohesive_energy_ev", "density_per_a3", "hardness_gpa")
# The variance between trees underestimates the error far from the data, so it has a floor.
MIN_RELATIVE_STD = 0.15  # relative to the standard deviation of the target
# A Gaussian process fit is cubic in the point count, and kernel tuning repeats it.
MAX_POINT_COUNT, MAX_TUNING_POINT_COUNT = 1200, 160
MIN_DENSITY_LENGTH_SCALE = 0.3  # avoids overfitting the steps between molecules and networks


class TrainingSet(NamedTuple):
    fractions: np.ndarray
    targets: np.ndarray  # a column for each of TARGETS
    reduced_formulas: np.ndarray

    @classmethod
    def from_samples(cls, samples: Sequence[Result], settings: Settings) -> TrainingSet:
        """Build the set from trainable samples. A missing hardness is treated as 0."""
        usable = [sample for sample in samples if sample.can_train]
        rows = [[s.cohesive_energy_ev, s.density_per_a3, s.hardness_gpa or 0] for s in usable]
        return cls(
            get_fraction_matrix([sample.formula for sample in usable], settings),
            np.array(rows).reshape(-1, len(TARGETS)),
            np.array([sample.reduced_formula for sample in usable]),
        )

    def select_rows(self, indices: np.ndarray) -> TrainingSet:
        return TrainingSet(*(column[indices] for column in self))


class Model(Protocol):
    def predict(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictive mean and standard deviation."""


class Forest:
    """The paper's random forest, on its 16 features plus `extra_features`."""

    def __init__(
        self,
        fractions: np.ndarray,
        values: np.ndarray,
        settings: Settings,
        *extra_features: np.ndarray,
    ) -> None:
        from sklearn.ensemble import RandomForestRegressor  # slow to load

        self._elements = settings.space.elements
        learning = settings.learning
        self._min_std = MIN_RELATIVE_STD * values.std() + 1e-9
        self._forest = RandomForestRegressor(
            learning.trees, max_depth=learning.max_depth, random_state=settings.seed % 2**32
        ).fit(self._build_features(fractions, extra_features), values)

    def predict(
        self, fractions: np.ndarray, *extra_features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = np.ascontiguousarray(self._build_features(fractions, extra_features), np.float32)
        tree_predictions = np.array(
            [t.predict(rows, check_input=False) for t in self._forest.estimators_]
        )
        return tree_predictions.mean(0), np.hypot(tree_predictions.std(0), self._min_std)

    def _build_features(
        self, fractions: np.ndarray, extra_features: Sequence[np.ndarray]
    ) -> np.ndarray:
        return np.column_stack(
            [compute_composition_features(self._elements, fractions), *extra_features]
        )


class GaussianProcess:
    """A Gaussian process on the atomic fractions and the charge imbalance."""

    def __init__(
        self,
        fractions: np.ndarray,
        values: np.ndarray,
        settings: Settings,
        min_length_scale: float = 0.05,
    ) -> None:
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels  # slow to load

        self._elements = settings.space.elements
        unique_fractions, inverse = np.unique(fractions.round(9), axis=0, return_inverse=True)
        means = np.bincount(inverse, values) / np.bincount(inverse)
        order = np.random.default_rng(0).permutation(len(unique_fractions))
        inputs, means = self._build_features(unique_fractions)[order], means[order]
        kernel = kernels.ConstantKernel(1, (0.1, 10)) * kernels.Matern(
            np.full(inputs.shape[1], 0.5), (min_length_scale, 10), nu=1.5
        ) + kernels.WhiteKernel(0.05, (1e-3, 1))
        with warnings.catch_warnings(action="ignore"):  # a length scale at its bound is acceptable
            tuned = GaussianProcessRegressor(kernel, normalize_y=True)
            tuned.fit(inputs[:MAX_TUNING_POINT_COUNT], means[:MAX_TUNING_POINT_COUNT])
        self._process = GaussianProcessRegressor(tuned.kernel_, optimizer=None, normalize_y=True)
        self._process.fit(inputs[:MAX_POINT_COUNT], means[:MAX_POINT_COUNT])

    def predict(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = np.array_split(self._build_features(fractions), 1 + len(fractions) // 5000)
        means, stds = zip(*(self._process.predict(p, return_std=True) for p in chunks), strict=True)
        return np.concatenate(means), np.concatenate(stds)

    def _build_features(self, fractions: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [fractions, compute_charge_balance_features(fractions, self._elements)]
        )


def fit_model(fractions: np.ndarray, values: np.ndarray, settings: Settings) -> Model:
    model_class = Forest if settings.learning.model == "forests" else GaussianProcess
    return model_class(fractions, values, settings)


class Models:
    """One model per target. With random forests, density is a feature of the hardness model."""

    def __init__(self, training: TrainingSet, settings: Settings) -> None:
        fractions = training.fractions
        cohesive_ev, density, hardness_gpa = training.targets.T
        self._cohesive = fit_model(fractions, cohesive_ev, settings)
        self._density: Model
        self._hardness: Model
        if settings.learning.model == "forests":
            self._density = Forest(fractions, density, settings)
            self._hardness = Forest(fractions, hardness_gpa, settings, density)
        else:
            self._density = GaussianProcess(fractions, density, settings, MIN_DENSITY_LENGTH_SCALE)
            self._hardness = GaussianProcess(fractions, hardness_gpa, settings)

    def predict(
        self, fractions: np.ndarray, density_per_a3: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return means and standard deviations, with one column per target.

        `density_per_a3` replaces the predicted density as a feature of the hardness forest.
        """
        density = self._density.predict(fractions)
        if isinstance(self._hardness, Forest):
            density_feature = density[0] if density_per_a3 is None else density_per_a3
            hardness = self._hardness.predict(fractions, density_feature)
        else:
            hardness = self._hardness.predict(fractions)
        means, stds = np.stack([self._cohesive.predict(fractions), density, hardness], -1)
        means[:, 1:] = means[:, 1:].clip(0)
        return means, stds


def get_fraction_matrix(formulas: Sequence[str], settings: Settings) -> np.ndarray:
    elements = settings.space.elements
    return np.array([get_atomic_fractions(f, elements) for f in formulas]).reshape(
        -1, len(elements)
    )
