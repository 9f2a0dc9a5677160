import numpy as np
import pytest
from matminer.featurizers.composition import Meredig
from pymatgen.core import Composition

from bno_workflows import Settings
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.learning.acquisition import decide_next_round
from bno_workflows.learning.cross_validation import score_models
from bno_workflows.learning.features import compute_composition_features, get_feature_labels
from bno_workflows.learning.models import TrainingSet, get_fraction_matrix
from bno_workflows.report.projections import get_projections
from bno_workflows.schemas.samples import Sample

SETTINGS = Settings().updated({"learning": {"trees": 20, "folds": 5, "per_round": 10}})
GRID = SETTINGS.space.get_initial_formulas()
PEAK = np.array([0.2, 0.3, 0.5])  # optimum of a synthetic landscape, far from the real one


def compute_features(formulas, settings):
    return compute_composition_features(
        settings.space.elements, get_fraction_matrix(formulas, settings)
    )


def get_distance_from_peak(formula):
    return np.linalg.norm(get_fraction_matrix([formula], SETTINGS)[0] - PEAK)


def create_sample(formula, round=1, **changes):
    distance = get_distance_from_peak(formula)
    values = {
        "elastically_stable": True,
        "cohesive_energy_ev": 7.2 - 2 * distance,
        "density_per_a3": 0.17 - 0.1 * distance,
        "hardness_gpa": 55 - 60 * distance,
        "repeat": 1,
    }
    reduced = reduce_formula(formula)
    return Sample(
        formula=formula, reduced_formula=reduced, level="", round=round, **values | changes
    )


@pytest.mark.parametrize(
    ("elements", "formulas"),
    [(["B", "N", "O"], ["B5N3O3", "B4O6", "N12"]), (["C", "Ti", "W"], ["C3Ti2W", "CW"])],
)
def test_features_match_matminer(elements, formulas):
    settings = Settings().updated({"space": {"elements": elements}})
    meredig, labels = Meredig(impute_nan=True), get_feature_labels(settings.space.elements)
    assert len(set(labels)) == 16
    for formula, actual in zip(formulas, compute_features(formulas, settings), strict=True):
        values = meredig.featurize(Composition(formula))
        expected = dict(zip(meredig.feature_labels(), values, strict=True))
        assert actual == pytest.approx([expected[label] for label in labels])


def test_features_match_reference_values():
    actual = dict(
        zip(get_feature_labels("BNO"), compute_features(["B5N3O3"], Settings())[0], strict=True)
    )
    expected = {"mean AtomicWeight": 13.0976, "mean AtomicRadius": 0.7273, "mean Column": 14.3636}
    expected |= {"mean Electronegativity": 2.6945, "frac p valence electrons": 0.5417}
    assert {label: actual[label] for label in expected} == pytest.approx(expected, abs=1e-4)


def test_next_round_selects_compositions_near_optimum():
    decision = decide_next_round([create_sample(formula) for formula in GRID], GRID, 1, SETTINGS)
    selected = [prediction.formula for prediction in decision.choices]
    assert decision.stop_reason is None
    assert not set(selected) & set(GRID)
    assert len(np.unique(get_fraction_matrix(selected, SETTINGS), axis=0)) == 10
    assert max(map(get_distance_from_peak, selected)) < 0.2


def test_unstable_regions_are_avoided():
    samples = [create_sample(formula) for formula in GRID]
    unstable = [
        create_sample(formula, repeat=repeat, elastically_stable=False)
        for formula in GRID
        for repeat in range(2, 12)
        if get_fraction_matrix([formula], SETTINGS)[0, 2] >= 0.5
    ]

    def compute_mean_oxygen_fraction(samples):
        choices = decide_next_round(samples, GRID, 1, SETTINGS).choices
        return get_fraction_matrix([prediction.formula for prediction in choices], SETTINGS)[
            :, 2
        ].mean()

    assert (
        compute_mean_oxygen_fraction(samples + unstable)
        < compute_mean_oxygen_fraction(samples) - 0.05
    )


@pytest.mark.parametrize(
    ("samples", "round_number", "reason"),
    [
        ([create_sample("B6N6", discovery=True)], 2, None),
        (
            [create_sample("B6N6", discovery=True), create_sample("B5N5", 3, discovery=True)],
            3,
            "no new",
        ),
        (
            [create_sample("B6N6", discovery=True), create_sample("B5N5O", 2, finalist=True)],
            3,
            "no new",
        ),
        (
            [create_sample("B6N6", discovery=True), create_sample("B5N5O", 2, discovery=True)],
            3,
            None,
        ),
        ([create_sample("B6N6", 6, discovery=True)], 6, "limit"),
        ([create_sample("B6N6", elastically_stable=False)], 1, "nothing to learn"),
    ],
)
def test_stopping_rule(samples, round_number, reason):
    decision = decide_next_round(samples, GRID, round_number, SETTINGS)
    assert bool(decision.choices) == (reason is None)
    assert reason is None or reason in decision.stop_reason


def test_finalists_reset_stopping_rule_without_phonons():
    settings = SETTINGS.updated({"properties": {"phonons": "none"}})
    assert decide_next_round(
        [create_sample("B6N6"), create_sample("B5N5O", 2, finalist=True)], GRID, 3, settings
    ).choices


def test_only_held_out_score_is_unbiased_by_duplicate_samples():
    noise = np.random.default_rng(0).uniform(10, 60, len(GRID))
    duplicates = [
        create_sample(formula, repeat=repeat, hardness_gpa=hardness, density_per_a3=hardness / 400)
        for formula, hardness in zip(GRID, noise, strict=True)
        for repeat in (1, 2)
    ]
    scores = score_models(TrainingSet.from_samples(duplicates, SETTINGS), SETTINGS)
    assert scores["hardness_gpa"].paper_split > 0.9
    assert scores["hardness_gpa"].paper_folds > 0.9
    assert scores["hardness_gpa"].held_out_compositions < 0.5
    assert scores["cohesive_energy_ev"].held_out_compositions > 0.7


def test_quaternary_projection_separates_compositions_from_bn_to_diamond():
    settings = Settings().updated({"space": {"elements": ["B", "C", "N", "O"]}})
    fractions, face = (
        get_fraction_matrix(["BN", "BC2N", "BC8N", "C"], settings),
        get_projections("BCNO")[0],
    )
    assert face.select_inside(fractions).all()
    assert len(np.unique(face.project_fractions(fractions).round(2), axis=0)) == 4


def test_formation_energy_threshold_affects_selection():
    def create_sample_unstable_at_peak(formula):
        return create_sample(formula, formation_energy_ev=0.5 - get_distance_from_peak(formula))

    samples = list(map(create_sample_unstable_at_peak, GRID))
    limited = SETTINGS.updated({"discovery": {"max_formation_energy_ev": 0.3}})
    first = [
        decide_next_round(samples, GRID, 1, settings).choices[0].formula
        for settings in (SETTINGS, limited)
    ]
    assert get_distance_from_peak(first[0]) < 0.12 < get_distance_from_peak(first[1])
