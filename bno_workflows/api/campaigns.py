"""Submitting, running, watching and extending a campaign."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fireworks import LaunchPad

from bno_workflows.api.locations import find_settings_file
from bno_workflows.api.validation import validate_campaign_settings
from bno_workflows.campaign.session import Campaign, open_campaign
from bno_workflows.composition.formula import format_formula, parse_formula, validate_elements
from bno_workflows.config import defaults
from bno_workflows.config.loader import load_settings
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.execution import runner
from bno_workflows.schemas.samples import SampleList
from bno_workflows.schemas.status import CampaignStatus
from bno_workflows.store.status import get_campaign_status
from bno_workflows.utils.arguments import normalize_strings, validate_integer
from bno_workflows.workflows.jobs import create_variable_search_jobs, submit_jobs
from bno_workflows.workflows.rounds import submit_round

MAX_ROUND_SIZE = 10_000

_log = logging.getLogger(__name__)


def run_campaign(
    settings: Settings | None,
    folder: str | Path | None = None,
    *,
    workers: int | None = None,
    on_progress: Callable[[CampaignStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Run a campaign to its end on this machine, or resume it.

    Parameters
    ----------
    settings
        None resumes with the stored settings.
    folder
        The campaign directory. By default the working directory if it is one, else ./bno-campaign.
    workers
        The number of worker processes. By default one for each core, or one with VASP.
    on_progress
        Called periodically with the campaign's status.
    launchpad
        A LaunchPad to use instead of a private database. It is written to my_launchpad.yaml.

    Returns
    -------
    list of Sample
        As `read_results` returns them.

    Raises
    ------
    BnoError
        If `settings` differ from the stored ones, or the campaign is aborted.
    """
    options = runner.ExecutionOptions(workers, on_progress=on_progress)
    with _open_for_submission(settings, folder, launchpad) as campaign:
        _submit_first_round(campaign)
        return runner.run_rounds_locally(campaign, options)


def submit_campaign(
    settings: Settings, folder: str | Path | None = None, *, launchpad: LaunchPad | None = None
) -> list[int]:
    """Add round 1 for `rlaunch` or `qlaunch`, and leave the database running.

    Repeating the call reruns failed Fireworks, and resumes those that `max_core_hours` paused.

    Parameters
    ----------
    settings, folder, launchpad
        As for `run_campaign`.

    Returns
    -------
    list of int
        The ids of the campaign's unfinished Fireworks.
    """
    with _open_for_submission(settings, folder, launchpad) as campaign:
        _submit_first_round(campaign)
        return runner.release_to_launchers(campaign)


def extend_campaign(
    formulas: str | Sequence[str] = (),
    folder: str | Path | None = None,
    *,
    workers: int | None = None,
    submit_only: bool = False,
    on_progress: Callable[[CampaignStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Add one round to a finished campaign. While it is unfinished, the same call resumes it.

    Parameters
    ----------
    formulas
        The cells of the new round. If empty, the models select them.
    submit_only
        Add the Fireworks without running them. This is always so in a directory with a queue.
    folder, workers, on_progress, launchpad
        As for `run_campaign`.

    Returns
    -------
    list of Sample
        As for `run_campaign`. After a submission it is empty, and has `submitted_fw_ids`.
    """
    options = runner.ExecutionOptions(workers, submit_only, on_progress)
    formulas = normalize_strings(formulas)
    if len(formulas) > MAX_ROUND_SIZE:
        raise BnoError(f"formulas has {len(formulas)} entries; the limit is {MAX_ROUND_SIZE}.")
    cells = [format_formula(parse_formula(formula)) for formula in formulas]
    with _open_for_submission(None, folder, launchpad) as campaign:
        _submit_extra_round(campaign, cells)
        return runner.execute_rounds(campaign, options)


def watch_campaign(
    folder: str | Path | None = None,
    *,
    queue: bool = False,
    most_jobs: int = defaults.MAX_QUEUE_JOB_COUNT,
    on_progress: Callable[[CampaignStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Recover a submitted campaign's lost and failed Fireworks until it ends.

    Parameters
    ----------
    queue
        Also submit its queue jobs.
    most_jobs
        The maximum number of its jobs in the queue.
    folder, on_progress, launchpad
        As for `run_campaign`.

    Returns
    -------
    list of Sample
        As for `run_campaign`.
    """
    validate_integer("most_jobs", most_jobs, 1)
    options = runner.ExecutionOptions(on_progress=on_progress)
    with open_campaign(folder, launchpad=launchpad, exclusive=True) as campaign:
        return runner.watch_rounds(campaign, options, most_jobs if queue else None)


@contextmanager
def _open_for_submission(
    settings: Settings | None, directory: str | Path | None, launchpad: LaunchPad | None
) -> Iterator[Campaign]:
    with ExitStack() as stack:
        if settings is None:
            stored = stack.enter_context(open_campaign(directory, launchpad=launchpad))
            settings = stored.store.settings
            _warn_of_ignored_edits(settings, directory)
        validate_campaign_settings(settings)
        yield stack.enter_context(
            open_campaign(directory, settings, launchpad=launchpad, exclusive=True)
        )


def _warn_of_ignored_edits(stored: Settings, directory: str | Path | None) -> None:
    if settings_file := find_settings_file(directory):
        try:
            differences = stored.list_differences(load_settings(settings_file))
        except BnoError as error:
            differences = [str(error)]
        if differences:
            message = "%s is ignored, because the campaign's settings are frozen: %s."
            _log.warning(message, settings_file, "; ".join(differences))


def _submit_first_round(campaign: Campaign) -> None:
    """Round 1 is the grid, unless the models can select it from imported samples."""
    store, formulas = campaign.store, []
    if not store.has_round(1):
        if imported := store.get_samples(include_large_fields=False, source={"$ne": None}):
            from bno_workflows.learning.acquisition import select_compositions  # loads scikit-learn

            formulas = [c.formula for c in select_compositions(imported, (), store.settings)]
        formulas = formulas or store.settings.space.get_initial_formulas()
    submit_round(campaign.launchpad, store, 1, formulas)
    submit_jobs(campaign.launchpad, store, create_variable_search_jobs(store))


def _submit_extra_round(campaign: Campaign, cells: Sequence[str]) -> None:
    """Add nothing while a round is open, or if all `cells` have been added before."""
    store = campaign.store
    for cell in cells:
        validate_elements(cell, store.settings.space.elements)
    status = get_campaign_status(store)
    round_count = len(status.rounds)
    evaluated = {composition.formula for composition in store.get_compositions()}
    new_cells = [cell for cell in dict.fromkeys(cells) if cell not in evaluated]
    if not status.finished and (new_cells or not round_count):
        raise BnoError("Only a finished campaign can be extended: `bno run --resume` finishes it.")
    if status.finished and not cells:
        from bno_workflows.learning.acquisition import select_compositions  # loads scikit-learn

        predictions = select_compositions(
            store.get_samples(include_large_fields=False), evaluated, store.settings
        )
        if not predictions:
            raise BnoError(
                "The models cannot select a round: no allowed cell is left, or no sample is "
                "stable. Name the formulas to add."
            )
        store.set_choices(round_count, predictions)
        new_cells = [prediction.formula for prediction in predictions]
    if new_cells:
        submit_round(campaign.launchpad, store, round_count + 1, new_cells)
