"""Records of the surrogate models."""

from bno_workflows.schemas.base import Record


class Scores(Record):
    """Pearson r of one model per validation scheme, or None if there are too few samples."""

    paper_split: float | None
    paper_folds: float | None
    held_out_compositions: float | None


class CompositionPrediction(Record):
    """Predicted properties of a composition."""

    formula: str
    level: str | None = None
    cohesive_energy_ev: float
    density_per_a3: float
    hardness_gpa: float
    spreads: dict[str, float] = {}  # standard deviation by property name
    chance_stable: float  # probability of elastic stability
    chance_discovery: float  # probability of passing the finalist thresholds


class Decision(Record):
    """The result of the learning step after a round."""

    trained_on: list[str]
    choices: list[CompositionPrediction]  # selected for the next round
    stop_reason: str | None
