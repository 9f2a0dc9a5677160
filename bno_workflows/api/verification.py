"""Verifying a campaign's results at a second level of theory."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fireworks import LaunchPad

from bno_workflows.campaign.session import open_campaign
from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.errors import BnoError
from bno_workflows.execution.runner import ExecutionOptions, execute_jobs
from bno_workflows.schemas.samples import SampleList
from bno_workflows.schemas.status import JobStatus
from bno_workflows.utils.arguments import normalize_strings, validate_integer
from bno_workflows.workflows.jobs import create_verification_jobs


def verify_results(
    formulas: str | Sequence[str] = (),
    folder: str | Path | None = None,
    *,
    full: bool = False,
    phonons: bool = False,
    top: int | None = None,
    calculator: CalculatorSettings | None = None,
    workers: int | None = None,
    submit_only: bool = False,
    on_progress: Callable[[JobStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Verify samples with DFT. Repeating the call resumes it.

    Parameters
    ----------
    formulas
        The compositions to verify. If empty, the best finalists.
    full
        Relax, and calculate gaps and the elastic tensor, instead of a single point.
    phonons
        The full verification, with phonons.
    top
        The number of finalists, if `formulas` is empty. By default `verify.most`.
    calculator
        By default the campaign's `verify.calculator`.
    folder, workers, submit_only, on_progress, launchpad
        As for `extend_campaign`.

    Returns
    -------
    list of Sample
        The verified samples. After a submission it has `submitted_fw_ids`.
    """
    options = ExecutionOptions(workers, submit_only, on_progress)
    validate_integer("top", top, 1)
    changes: dict[str, Any] = {"depth": "full" if full or phonons else "cheap", "phonons": phonons}
    if top is not None:
        changes["most"] = top
    with open_campaign(folder, launchpad=launchpad) as campaign:
        settings = campaign.store.settings
        if calculator:
            settings = settings.updated({"verify": {"calculator": None}})
            changes["calculator"] = calculator.model_dump(mode="json")
        settings = settings.updated({"verify": changes}, "Options")
        jobs = create_verification_jobs(campaign.store, normalize_strings(formulas), settings)
        if not jobs:
            raise BnoError("The campaign has no finalist yet. Name the formulas to verify.")
        return execute_jobs(campaign, jobs, options)
