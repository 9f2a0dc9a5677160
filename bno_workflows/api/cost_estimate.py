"""A campaign's work and its approximate cost, before anything is submitted."""

from collections.abc import Iterator
from math import ceil, pi

from bno_workflows.api.validation import validate_campaign_settings
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import CalculatorSettings, Settings
from bno_workflows.schemas.status import WorkEstimate
from bno_workflows.workflows import builders

DENSITY_PER_A3 = 0.15
WAVE_NUMBER_PER_ROOT_EV = 0.5123  # in 1/Å
# Core-seconds of one ionic step, for each k-point, band and plane wave.
VASP_COST_S = 1e-4
GPAW_COST_S = 1.3e-5
# Core-seconds on the potential; for a search, of each structure.
POTENTIAL_COSTS_S = {"search": 0.025, "relax": 0.3, "elastic": 0.3, "phonon": 1.0}
LEARNING_COST_S = 10.0
SEARCH_STAGE_STEP_COUNT = 30
RELAXATION_STEP_COUNT = 60
ELECTRONIC_STEP_COUNT = 10
PHONON_FRACTIONS = {"stable": 0.6, "finalists": 0.1, "none": 0.0}  # of the samples


def estimate_work(settings: Settings) -> list[WorkEstimate]:
    """Estimate the cost of a campaign that runs all its rounds, on cells without symmetry.

    Parameters
    ----------
    settings
        The campaign's settings. They are validated as for `submit_campaign`.

    Returns
    -------
    list of WorkEstimate
        One entry for each step.
    """
    validate_campaign_settings(settings)
    space, learning, repeats = settings.space, settings.learning, settings.search.repeats
    initial_count = len(space.get_initial_formulas())
    remaining = set(space.get_allowed_formulas()) - set(space.get_initial_formulas())
    later_count = min(len(remaining), learning.per_round * (learning.max_rounds - 1))
    atom_counts = [len(parse_formula(formula)) for formula in remaining] or [space.grid_atoms]
    mean_atom_count = sum(atom_counts) / len(atom_counts)
    total_count = initial_count + later_count
    estimates = []
    for step in builders.BRANCH_STEPS:
        calculator = builders.get_step_calculator(step, settings)
        seconds = initial_count * estimate_core_seconds(
            step, calculator, space.grid_atoms, settings
        )
        seconds += later_count * estimate_core_seconds(step, calculator, mean_atom_count, settings)
        if step == "phonon":
            seconds *= PHONON_FRACTIONS[settings.properties.phonons]
        counts = repeats * initial_count, repeats * total_count
        estimates.append(_create_estimate(step, calculator, *counts, repeats * seconds, settings))
    round_count = 1 + ceil(later_count / learning.per_round)
    learning_s = LEARNING_COST_S * round_count
    return [
        *estimates,
        _create_estimate("record", None, initial_count, total_count, 0, settings),
        _create_estimate("learn and score", None, 2, 2 * round_count, learning_s, settings),
        *_estimate_jobs(settings, mean_atom_count),
    ]


def estimate_core_seconds(
    step: str, calculator: CalculatorSettings, atom_count: float, settings: Settings
) -> float:
    """Estimate the cost of one Firework."""
    search, dft = settings.search, calculator.vasp or calculator.gpaw
    if not dft:
        return POTENTIAL_COSTS_S.get(step, 0) * (search.structures if step == "search" else 1)

    def estimate_ionic_step_s(atom_count: float, k_spacing_per_a: float) -> float:
        volume_a3 = atom_count / DENSITY_PER_A3
        k_point_count = max(1, (2 * pi / k_spacing_per_a) ** 3 / volume_a3 / 2)
        wave_count = volume_a3 * (WAVE_NUMBER_PER_ROOT_EV**2 * dft.cutoff_ev) ** 1.5 / (6 * pi**2)
        cost_s = VASP_COST_S if calculator.vasp else GPAW_COST_S
        return cost_s * k_point_count * 2.5 * atom_count * wave_count

    if step == "search" and search.uspex:
        stages_s = (
            estimate_ionic_step_s(atom_count, 2 * pi * k) for k in search.uspex.k_resolutions
        )
        return search.structures * SEARCH_STAGE_STEP_COUNT * sum(stages_s)
    if step == "phonon":
        supercell_size = max(atom_count, 2 * DENSITY_PER_A3 * settings.properties.phonon_cell_a**3)
        return 3 * atom_count * estimate_ionic_step_s(supercell_size, dft.k_spacing_per_a)
    step_counts = {
        "relax": RELAXATION_STEP_COUNT,
        "elastic": 6 * atom_count + 12,
        "electronic": ELECTRONIC_STEP_COUNT,
    }
    return step_counts.get(step, 1) * estimate_ionic_step_s(atom_count, dft.k_spacing_per_a)


def _estimate_jobs(settings: Settings, atom_count: float) -> Iterator[WorkEstimate]:
    search, verify = settings.search, settings.verify
    if search.variable_structures:
        seconds = estimate_core_seconds("search", settings.search_calculator, atom_count, settings)
        seconds *= search.variable_structures / search.structures
        yield _create_estimate(
            "variable search", settings.search_calculator, 1, 1, seconds, settings
        )
    if verify.depth == "none":
        return
    calculator = settings.verify_calculator
    for step in verify.steps:
        seconds = verify.most * estimate_core_seconds(step, calculator, atom_count, settings)
        if calculator == settings.calculator and step in builders.PROPERTY_STEPS:
            seconds = 0  # the rounds have calculated it
        yield _create_estimate(f"verify: {step}", calculator, 0, verify.most, seconds, settings)


def _create_estimate(
    step: str,
    calculator: CalculatorSettings | None,
    first_round_count: int,
    firework_count: int,
    seconds: float,
    settings: Settings,
) -> WorkEstimate:
    if calculator is None:
        program = "Python"
    elif settings.search.uspex and step.endswith("search"):
        program = "USPEX and VASP"
    elif calculator.is_dft:
        program = "VASP" if calculator.vasp else "GPAW"
    else:
        program = calculator.ase or "the potential"
    return WorkEstimate(
        step=step,
        runs_on=program,
        category=builders.get_category(calculator or CalculatorSettings()),
        first_round=first_round_count,
        fireworks=firework_count,
        core_hours=None if calculator and calculator.ase else seconds / 3600,
    )
