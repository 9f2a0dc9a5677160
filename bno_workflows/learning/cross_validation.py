"""Cross-validate the surrogate models, by the paper's protocol and on held-out compositions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, train_test_split

from bno_workflows.config.settings import Settings
from bno_workflows.learning.models import TARGETS, Models, TrainingSet
from bno_workflows.schemas.learning import Scores

MIN_SAMPLE_COUNT = 15  # the 20 % test split must be large enough for a correlation
MAX_SAMPLE_COUNT = 1500  # larger sets are subsampled, which does not change the scores


class Parity(NamedTuple):
    """Predicted and actual values, with one column per target."""

    predicted: np.ndarray
    actual: np.ndarray

    def compute_correlations(self) -> list[float | None]:
        return [
            float(np.corrcoef(predicted, actual)[0, 1])
            if np.ptp(predicted) and np.ptp(actual)
            else None
            for predicted, actual in zip(self.predicted.T, self.actual.T, strict=True)
        ]


class CrossValidation:
    """Three validation schemes.

    The two random schemes follow the paper: random forests, with the actual density as a feature
    for hardness. The held-out scheme uses the campaign's models, groups samples by reduced formula
    and predicts from the composition only.
    """

    def __init__(self, training: TrainingSet, settings: Settings) -> None:
        seed = settings.seed % 2**32
        self._fold_count = settings.learning.folds
        order = np.random.default_rng(seed).permutation(len(training.targets))
        self._training = training.select_rows(np.sort(order[:MAX_SAMPLE_COUNT]))
        self._settings = settings
        self._forest_settings = settings.updated({"learning": {"model": "forests"}})
        self._composition_count = len(set(self._training.reduced_formulas))
        self.has_enough_samples = len(order) >= MIN_SAMPLE_COUNT and self._composition_count >= 3
        if self.has_enough_samples:
            indices = np.arange(len(self._training.targets))
            self._split = train_test_split(indices, test_size=0.2, random_state=seed)

    def validate_random_split(self) -> Parity:
        return _predict_splits(
            self._training, [self._split], self._forest_settings, use_actual_density=True
        )

    def validate_random_folds(self) -> Parity:
        train_indices = self._split[0]
        folds = KFold(min(self._fold_count, len(train_indices))).split(train_indices)
        return _predict_splits(
            self._training.select_rows(train_indices),
            folds,
            self._forest_settings,
            use_actual_density=True,
        )

    def validate_held_out_compositions(self) -> Parity:
        folds = GroupKFold(min(self._fold_count, self._composition_count)).split(
            self._training.fractions, groups=self._training.reduced_formulas
        )
        return _predict_splits(self._training, folds, self._settings, use_actual_density=False)


def score_models(training: TrainingSet, settings: Settings) -> dict[str, Scores]:
    """Return the Pearson r of each target's model under each validation scheme."""
    validation = CrossValidation(training, settings)
    if not validation.has_enough_samples:
        missing = Scores(paper_split=None, paper_folds=None, held_out_compositions=None)
        return dict.fromkeys(TARGETS, missing)
    split = validation.validate_random_split().compute_correlations()
    folds = validation.validate_random_folds().compute_correlations()
    held_out = validation.validate_held_out_compositions().compute_correlations()
    return {
        target: Scores(
            paper_split=split[i], paper_folds=folds[i], held_out_compositions=held_out[i]
        )
        for i, target in enumerate(TARGETS)
    }


def _predict_splits(
    training: TrainingSet,
    splits: Iterable[tuple[np.ndarray, np.ndarray]],
    settings: Settings,
    *,
    use_actual_density: bool,
) -> Parity:
    predicted, actual = [], []
    for train_indices, test_indices in splits:
        test = training.select_rows(test_indices)
        models = Models(training.select_rows(train_indices), settings)
        density = test.targets[:, 1] if use_actual_density else None
        predicted.append(models.predict(test.fractions, density)[0])
        actual.append(test.targets)
    return Parity(np.vstack(predicted), np.vstack(actual))
