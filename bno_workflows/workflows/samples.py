"""Assembly of a stored sample from its steps and its most complete verification."""

from collections.abc import Sequence

from bno_workflows.schemas.jobs import Job
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.verification import Verification
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.workflows.step_cache import get_finished_output


def publish_sample(store: CampaignStore, formula: str, repeat: int, round_number: int) -> None:
    """Store a sample, and give its verification to the other samples of the same crystal."""
    sample = _save_until_stable(store, formula, repeat, round_number)
    if sample.verification:
        for duplicate in _find_duplicates(store, sample):
            if duplicate.verification != sample.verification:
                _save_until_stable(store, duplicate.formula, duplicate.repeat, duplicate.round)


def _save_until_stable(
    store: CampaignStore, formula: str, repeat: int, round_number: int
) -> Sample:
    """Repeat until nothing changes, so that a slow worker never stores a stale screening."""
    from bno_workflows.properties.standardization import finalize_sample  # slow to load

    output = get_finished_output(store, (formula, repeat, "phonon"))
    sample = Sample(**output, round=round_number, repeat=repeat)
    verification = _find_verification(store, sample)
    while True:
        run_directories = store.get_run_directories(formula, repeat)
        finalized = finalize_sample(sample, verification, store.settings.discovery)
        store.save_sample(finalized.model_copy(update={"run_directories": run_directories}))
        saved_verification, verification = verification, _find_verification(store, sample)
        if verification == saved_verification:
            return finalized


def _find_duplicates(store: CampaignStore, sample: Sample) -> Sequence[Sample]:
    """Return the stored samples of the same crystal, including `sample` once it is stored."""
    stored = store.get_summaries(formula=sample.formula, repeat=sample.repeat)
    if not (stored and stored[0].name):
        return []
    return store.get_calculated_samples(name=stored[0].name)


def _find_verification(store: CampaignStore, sample: Sample) -> Verification | None:
    """Return the latest verification that has an elastic result, else the latest."""
    jobs = store.get_verification_jobs(reduced_formula=sample.reduced_formula)
    samples = [sample, *_find_duplicates(store, sample)] if jobs else []
    verifications = [
        verification
        for job in reversed(jobs)
        if any(map(job.matches_result, samples))
        and (verification := _load_verification(store, job))
    ]
    return max(
        verifications,
        key=lambda v: bool(v.result and v.result.elastically_stable is not None),
        default=None,
    )


def _load_verification(store: CampaignStore, job: Job) -> Verification | None:
    check, relaxed, electronic, elastic, phonon = (
        store.get_step_output(*job.get_step_key(step))
        for step in ("check", "relax", "electronic", "elastic", "phonon")
    )
    if check is None:
        return None
    return Verification.model_validate(
        {
            "level": job.level,
            "check": check,
            "result": phonon or elastic or relaxed,
            "electronic": electronic and electronic | {"band_top_density_per_a3": None},
        }
    )
