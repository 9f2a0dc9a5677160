"""Replay campaigns on the table of all compositions to compare acquisition strategies.

    python benchmarks/choices.py [SEEDS]

Counts the compositions after round 1 until 90 % of the table's discoveries are found, and prints
the Pearson r of each model on held-out compositions.
"""

import sys

import numpy as np
from table import read_table

from bno_workflows import Settings
from bno_workflows.learning.acquisition import decide_next_round
from bno_workflows.learning.cross_validation import CrossValidation
from bno_workflows.learning.models import Models, TrainingSet, get_fraction_matrix

UNLIMITED_ROUNDS = Settings().updated({"learning": {"max_rounds": 1000, "patience": 1000}})
FORESTS = {"learning": {"model": "forests"}}


def select_randomly(samples, unevaluated, settings):
    return np.random.default_rng(settings.seed).permutation(unevaluated).tolist()


def select_greedily(samples, unevaluated, settings):
    """Rank by the smaller standardized threshold margin that the paper's forests predict."""
    training, thresholds = TrainingSet.from_samples(samples, settings), settings.discovery
    means, _ = Models(training, settings.updated(FORESTS)).predict(
        get_fraction_matrix(unevaluated, settings)
    )
    margins = means[:, ::2] - [thresholds.min_cohesive_energy_ev, thresholds.min_hardness_gpa]
    order = np.argsort(-(margins / training.targets[:, ::2].std(0)).min(1), kind="stable")
    return [unevaluated[index] for index in order[: settings.learning.per_round]]


def select_by_probability(samples, unevaluated, settings):
    decision = decide_next_round(
        samples, set(settings.space.get_allowed_formulas()) - set(unevaluated), 1, settings
    )
    return [prediction.formula for prediction in decision.choices]


def count_required_compositions(table, select, settings):
    evaluated = [formula for formula in settings.space.get_initial_formulas() if formula in table]
    discoveries, initial_count = (
        {f for f, sample in table.items() if sample.discovery},
        len(evaluated),
    )
    while (hits := np.cumsum([formula in discoveries for formula in evaluated]))[-1] < 0.9 * len(
        discoveries
    ):
        evaluated += select(
            [table[f] for f in evaluated], sorted(set(table) - set(evaluated)), settings
        )
    return int(np.argmax(hits >= 0.9 * len(discoveries))) + 1 - initial_count


def main(seed_count=3):
    table = read_table()
    print(f"{len(table)} compositions, {sum(s.discovery for s in table.values())} discoveries")
    for name, select, changes, run_count in (
        ("random", select_randomly, {}, 100),
        ("the paper's forests, greedily", select_greedily, {}, seed_count),
        ("forests, by discovery probability", select_by_probability, FORESTS, seed_count),
        (
            "Gaussian processes, by probability (default)",
            select_by_probability,
            {},
            1,
        ),  # deterministic
    ):
        runs = (UNLIMITED_ROUNDS.updated(changes | {"seed": seed}) for seed in range(run_count))
        counts = [count_required_compositions(table, select, settings) for settings in runs]
        print(f"{name}: {np.mean(counts):.0f}")
    for settings in UNLIMITED_ROUNDS.updated(FORESTS), UNLIMITED_ROUNDS:
        validation = CrossValidation(
            TrainingSet.from_samples(list(table.values()), settings), settings
        )
        correlations = validation.validate_held_out_compositions().compute_correlations()
        print(settings.learning.model, np.array(correlations, float).round(3))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
