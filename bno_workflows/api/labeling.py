"""One iteration of active learning: search with a potential, and label the structures."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from fireworks import LaunchPad
from pydantic_core import to_json

from bno_workflows.api.validation import validate_calculators
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.campaign.session import open_campaign
from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.config import defaults
from bno_workflows.config.identity import get_identity
from bno_workflows.config.paths import DEFAULT_LABEL_DIRECTORY
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.execution.runner import ExecutionOptions, execute_jobs
from bno_workflows.schemas.status import JobStatus
from bno_workflows.schemas.training import Label
from bno_workflows.training.labels import write_labels
from bno_workflows.utils.arguments import normalize_strings, validate_integer
from bno_workflows.workflows.jobs import create_job

MAX_COMPOSITION_COUNT = 5000
MAX_LABELS_PER_COMPOSITION = 100


def label_structures(
    formulas: str | Sequence[str] = (),
    settings: Settings | None = None,
    folder: str | Path = DEFAULT_LABEL_DIRECTORY,
    *,
    compositions: int = defaults.LABEL_COMPOSITION_COUNT,
    each: int = defaults.LABELS_PER_COMPOSITION,
    workers: int | None = None,
    submit_only: bool = False,
    on_progress: Callable[[JobStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> Path:
    """Search with a potential, and label the best and the most extrapolative structures.

    Parameters
    ----------
    formulas
        The cells to search. If empty, random allowed cells.
    settings
        `verify.calculator` calculates the labels.
    folder
        A directory for this iteration.
    compositions
        The number of random cells, if `formulas` is empty.
    each
        The maximum number of labels from each search.
    workers, submit_only, on_progress, launchpad
        As for `extend_campaign`.

    Returns
    -------
    Path
        The extended XYZ file with all labels that are finished.
    """
    options = ExecutionOptions(workers, submit_only, on_progress)
    settings, formulas = settings or Settings(), normalize_strings(formulas)
    validate_integer("compositions", len(formulas) or compositions, 1, MAX_COMPOSITION_COUNT)
    validate_integer("each", each, 1, MAX_LABELS_PER_COMPOSITION)
    if not formulas:
        rng = np.random.default_rng(settings.seed)
        formulas = rng.permutation(settings.space.get_allowed_formulas())[:compositions].tolist()
    cells = [parse_formula(formula) for formula in formulas]
    calculator = settings.verify_calculator
    validate_calculators([calculator], np.concatenate(cells))
    level = create_calculator(calculator).level
    create_calculator(settings.search_calculator)  # reject it before the directory is created
    steps = ["choose", *(f"label {number}" for number in range(1, each + 1))]
    jobs = [
        create_job("label", formula, repeat, calculator, steps, level)
        for formula, count in Counter(map(format_formula, cells)).items()
        for repeat in range(1, count + 1)
    ]
    settings = settings.model_copy(update={"name": get_label_campaign_name(settings)})
    with open_campaign(folder, settings, launchpad=launchpad) as campaign:
        store, path = campaign.store, campaign.directory.results / "labels.extxyz"
        if any(job.steps != steps for job in store.get_jobs(kind="label")):
            raise BnoError(
                f"{campaign.directory.path} was not labeled with each={each}. "
                "Choose a new directory with --dir."
            )
        try:
            execute_jobs(campaign, jobs, options)
        finally:
            outputs = (
                store.get_step_output(*job.get_step_key(step))
                for job in store.get_jobs(kind="label", level=level)
                for step in steps[1:]
            )
            write_labels(path, [Label.model_validate(o) for o in outputs if o], level)
    return path


def get_label_campaign_name(settings: Settings) -> str:
    """Derive it from the settings, so that several iterations can share a LaunchPad."""
    identity = to_json(get_identity(settings, exclude={"fireworks"}))
    return f"labels-{hashlib.sha256(identity).hexdigest()[:8]}"
