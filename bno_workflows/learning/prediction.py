"""Predict properties of compositions from the samples of one level of theory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from bno_workflows.config.settings import Settings
from bno_workflows.learning.models import (
    TARGETS,
    Models,
    TrainingSet,
    fit_model,
    get_fraction_matrix,
)
from bno_workflows.schemas.learning import CompositionPrediction
from bno_workflows.schemas.samples import Sample

MIN_STABILITY_PROBABILITY = 0.05


class Predictions(NamedTuple):
    level: str
    formulas: Sequence[str]
    means: np.ndarray
    stds: np.ndarray
    stability_probabilities: np.ndarray
    log_probabilities: np.ndarray  # of passing the thresholds; logarithms avoid underflow

    @classmethod
    def from_samples(
        cls, samples: Sequence[Sample], formulas: Sequence[str], settings: Settings
    ) -> Predictions:
        fractions = get_fraction_matrix(formulas, settings)
        thresholds = settings.discovery

        def fit_and_predict(values: dict[int, float]) -> tuple[np.ndarray, np.ndarray]:
            training_fractions = get_fraction_matrix(
                [samples[index].formula for index in values], settings
            )
            return fit_model(
                training_fractions, np.array([*values.values()], float), settings
            ).predict(fractions)

        means, stds = Models(TrainingSet.from_samples(samples, settings), settings).predict(
            fractions
        )
        stable = {
            index: float(bool(sample.elastically_stable))
            for index, sample in enumerate(samples)
            if sample.source is None or sample.elastically_stable is not None
        }
        stability_probabilities = fit_and_predict(stable)[0].clip(MIN_STABILITY_PROBABILITY, 1)
        log_probabilities = (
            np.log(stability_probabilities)
            + log_ndtr((means[:, 0] - thresholds.min_cohesive_energy_ev) / stds[:, 0])
            + log_ndtr((means[:, 2] - thresholds.min_hardness_gpa) / stds[:, 2])
        )
        formation = {
            index: sample.formation_energy_ev
            for index, sample in enumerate(samples)
            if sample.formation_energy_ev is not None
        }
        if thresholds.max_formation_energy_ev is not None and formation:
            means_ev, stds_ev = fit_and_predict(formation)
            log_probabilities += log_ndtr((thresholds.max_formation_energy_ev - means_ev) / stds_ev)
        return cls(
            samples[0].level, formulas, means, stds, stability_probabilities, log_probabilities
        )

    def get_prediction(self, index: int) -> CompositionPrediction:
        return CompositionPrediction(
            formula=self.formulas[index],
            level=self.level,
            **dict(zip(TARGETS, self.means[index].tolist(), strict=True)),
            spreads=dict(zip(TARGETS, self.stds[index].tolist(), strict=True)),
            chance_stable=self.stability_probabilities[index],
            chance_discovery=np.exp(self.log_probabilities[index]),
        )


def group_by_level(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Group samples by trainable level: calculated levels first, then by descending size."""
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.level, []).append(sample)
    usable = [group for group in groups.values() if any(sample.can_train for sample in group)]
    usable.sort(key=lambda group: (group[0].source is not None, -len(group)))
    return {group[0].level: group for group in usable}
