"""Read-only access to a campaign: its progress, its results and its models' predictions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fireworks import LaunchPad

from bno_workflows.campaign.session import open_campaign
from bno_workflows.campaign.status import get_live_status
from bno_workflows.composition.formula import format_formula, parse_formula, validate_elements
from bno_workflows.config import defaults
from bno_workflows.errors import BnoError
from bno_workflows.schemas.learning import CompositionPrediction
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.status import CampaignStatus
from bno_workflows.store.queries import SampleSelection, select_level, select_samples
from bno_workflows.utils.arguments import normalize_strings, validate_integer

MIN_COMPOSITION_COUNT = 5  # with fewer, a model cannot estimate its uncertainty


def read_status(
    folder: str | Path | None = None, *, launchpad: LaunchPad | None = None
) -> CampaignStatus:
    """Read a campaign's progress.

    Parameters
    ----------
    folder, launchpad
        As for `read_results`.

    Returns
    -------
    CampaignStatus
        Its state, each round's counts and scores, the core-hours used, and the first failures.
    """
    with open_campaign(folder, launchpad=launchpad, read_only=True) as campaign:
        return get_live_status(campaign)


def read_results(
    folder: str | Path | None = None,
    *,
    every_sample: bool = False,
    where: str | Iterable[str] = (),
    sort: str | None = None,
    top: int | None = None,
    launchpad: LaunchPad | None = None,
    name: str | None = None,
) -> list[Sample]:
    """Read a campaign's results.

    Parameters
    ----------
    folder
        The campaign directory. By default the working directory if it is one, else ./bno-campaign.
    every_sample
        Return all samples. By default the result has each composition's best sample at each
        level and the known phases, with each crystal once.
    where
        Conditions that must all be true, such as ``"hardness_gpa>45"``.
    sort
        A field to sort by; ``"-field"`` is descending. By default discoveries come first, hardest
        first.
    top
        The maximum number of samples.
    launchpad
        A LaunchPad to read instead of the directory's.
    name
        One of the LaunchPad's campaigns. By default the directory's, or else the only one.

    Returns
    -------
    list of Sample
        Structures are standard cells, and elastic tensors are in their IEEE frame.
    """
    validate_integer("top", top, 1)
    with open_campaign(folder, launchpad=launchpad, read_only=True, name=name) as campaign:
        return select_samples(
            campaign.store, normalize_strings(where), all_samples=every_sample, sort=sort, limit=top
        ).samples


def read_selection(
    directory: Path | None, conditions: Iterable[str], **options: Any
) -> SampleSelection:
    """Open the campaign and call `select_samples`."""
    validate_integer("top", options["limit"], 1)
    with open_campaign(directory) as campaign:
        return select_samples(campaign.store, conditions, **options)


def write_report(
    folder: str | Path | None = None,
    *,
    level: str | None = None,
    top: int = defaults.REPORT_FIGURE_COUNT,
    launchpad: LaunchPad | None = None,
) -> Path:
    """Write the HTML report, its figures and its table, and update the structure files.

    Parameters
    ----------
    folder, launchpad
        As for `read_results`.
    level
        The level of theory. By default the campaign's, or else the largest imported one.
    top
        How many finalists get a figure.

    Returns
    -------
    Path
        The HTML file.
    """
    from bno_workflows.report.result_files import write_level_report  # slow to load

    validate_integer("top", top, 0)
    with open_campaign(folder, launchpad=launchpad, read_only=True) as campaign:
        return write_level_report(campaign.directory.results, campaign.store, level, top)


def predict(
    formulas: str | Sequence[str],
    folder: str | Path | None = None,
    *,
    level: str | None = None,
    launchpad: LaunchPad | None = None,
) -> list[CompositionPrediction]:
    """Predict properties with models fitted to the samples of one level.

    Parameters
    ----------
    formulas
        The compositions.
    folder, launchpad
        As for `read_results`.
    level
        The level of theory. By default the campaign's, or else the largest imported one.

    Returns
    -------
    list of CompositionPrediction
        One for each formula.
    """
    from bno_workflows.learning.prediction import Predictions, group_by_level  # slow to load

    formulas = [format_formula(parse_formula(formula)) for formula in normalize_strings(formulas)]
    with open_campaign(folder, launchpad=launchpad, read_only=True) as campaign:
        store = campaign.store
        groups = group_by_level(store.get_samples(include_large_fields=False))
    for formula in formulas:
        validate_elements(formula, store.settings.space.elements)
    sample_counts = Counter(
        {
            name: len(samples)
            for name, samples in groups.items()
            if len({s.reduced_formula for s in samples if s.can_train}) >= MIN_COMPOSITION_COUNT
        }
    )
    if not sample_counts:
        raise BnoError(
            f"The models need {MIN_COMPOSITION_COUNT} stable compositions of one level, each with "
            "a cohesive energy, density and hardness."
        )
    samples = groups[select_level(store, sample_counts, level)]
    predictions = Predictions.from_samples(samples, formulas, store.settings)
    return [predictions.get_prediction(index) for index in range(len(formulas))]
