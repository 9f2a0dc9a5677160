"""Select the compositions of the next round, or stop the campaign."""

from collections.abc import Collection, Sequence

import numpy as np

from bno_workflows.config.settings import Settings
from bno_workflows.learning.models import get_fraction_matrix
from bno_workflows.learning.prediction import Predictions, group_by_level
from bno_workflows.schemas.learning import CompositionPrediction, Decision
from bno_workflows.schemas.samples import Sample

MIN_IMPORTED_SAMPLE_COUNT = 10  # for an imported level to influence the selection
SIMILARITY_LENGTH_SCALE = 0.02  # in atomic fractions
REPEAT_PENALTY = 0.9  # relative probability reduction for a composition already evaluated


def decide_next_round(
    samples: Sequence[Sample], evaluated: Collection[str], round_number: int, settings: Settings
) -> Decision:
    """Refit on `samples` and select among the allowed formulas that are not in `evaluated`."""
    stop_reason = _get_stop_reason(
        samples, _get_unevaluated_formulas(evaluated, settings), round_number, settings
    )
    return Decision(
        trained_on=[f"{s.formula}/{s.repeat}" for s in samples if s.can_train],
        choices=[] if stop_reason else select_compositions(samples, evaluated, settings),
        stop_reason=stop_reason,
    )


def _get_unevaluated_formulas(evaluated: Collection[str], settings: Settings) -> list[str]:
    return [
        formula for formula in settings.space.get_allowed_formulas() if formula not in evaluated
    ]


def _get_stop_reason(
    samples: Sequence[Sample], unevaluated: list[str], round_number: int, settings: Settings
) -> str | None:
    has_phonons = settings.properties.phonons != "none"  # a discovery requires phonons
    discovery_rounds: dict[str, int] = {}
    for sample in sorted(samples, key=lambda sample: sample.round):
        is_new = sample.discovery if has_phonons else sample.finalist and not sample.known_phase
        if is_new and sample.source is None:
            discovery_rounds.setdefault(sample.reduced_formula, sample.round)
    # The models did not select the initial grid or imports, so counting starts after round 1.
    rounds_without_discovery = round_number - max([1, *discovery_rounds.values()])
    if not _select_training_groups(samples):
        return "no sample is elastically stable, so there is nothing to learn from"
    if not unevaluated:
        return "every allowed composition has been tried"
    if rounds_without_discovery >= settings.learning.patience:
        return f"no new discovery was made in the last {rounds_without_discovery} round(s)"
    if round_number >= settings.learning.max_rounds:
        return f"the limit of {settings.learning.max_rounds} round(s) was reached"
    return None


def _select_training_groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Return the samples grouped by level, omitting imported levels with too few samples."""
    return [
        group
        for group in group_by_level(samples).values()
        if group[0].source is None or sum(s.can_train for s in group) >= MIN_IMPORTED_SAMPLE_COUNT
    ]


def select_compositions(
    samples: Sequence[Sample], evaluated: Collection[str], settings: Settings
) -> list[CompositionPrediction]:
    """Select by the mean log probability over levels, penalizing similar compositions.

    The result is empty if all formulas are evaluated or no sample can be trained on.
    """
    unevaluated = _get_unevaluated_formulas(evaluated, settings)
    groups = _select_training_groups(samples)
    if not unevaluated or not groups:
        return []
    predictions_by_level = [
        Predictions.from_samples(group, unevaluated, settings) for group in groups
    ]
    fractions = get_fraction_matrix(unevaluated, settings)

    def compute_log_novelty(other: np.ndarray) -> np.ndarray:
        similarity = np.exp(-((fractions - other) ** 2).sum(1) / SIMILARITY_LENGTH_SCALE**2)
        return np.log1p(-REPEAT_PENALTY * similarity)

    scores = np.mean([predictions.log_probabilities for predictions in predictions_by_level], 0)
    scores += sum(map(compute_log_novelty, get_fraction_matrix(sorted(evaluated), settings)))
    selected = []
    for _ in range(min(settings.learning.per_round, len(unevaluated))):
        best_index = int(scores.argmax())
        selected.append(predictions_by_level[0].get_prediction(best_index))
        scores += compute_log_novelty(fractions[best_index])
        scores[best_index] = -np.inf
    return selected
