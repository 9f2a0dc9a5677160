"""Jobs, which are workflows outside the rounds. Their submission is idempotent too."""

import hashlib
from collections.abc import Sequence

from fireworks import LaunchPad

from bno_workflows.calculators.factory import create_calculator
from bno_workflows.composition.formula import format_formula, parse_formula, reduce_formula
from bno_workflows.config.settings import CalculatorSettings, Settings
from bno_workflows.errors import BnoError
from bno_workflows.launchpad.insertion import allocate_fw_ids, insert_workflows
from bno_workflows.properties.ranking import select_best_per_composition, select_distinct_crystals
from bno_workflows.properties.screening import apply_discovery_criteria
from bno_workflows.schemas.jobs import Job, JobKind, VerificationJob
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.search import Candidate, ImportedSearch
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.structure.crystal import Crystal
from bno_workflows.workflows import builders


def submit_jobs(launchpad: LaunchPad, store: CampaignStore, jobs: Sequence[Job]) -> None:
    stored_ids = {job_id for (job_id,) in store.count_by_fields("bno_jobs", ["job_id"])}
    new_jobs = {job.job_id: job for job in jobs if job.job_id not in stored_ids}.values()
    id_blocks = allocate_fw_ids(launchpad, store, [len(job.steps) for job in new_jobs])
    pairs = zip(new_jobs, id_blocks, strict=True)
    store.add_jobs([job.model_copy(update={"fw_ids": fw_ids}) for job, fw_ids in pairs])
    insert_job_workflows(launchpad, store)


def insert_job_workflows(launchpad: LaunchPad, store: CampaignStore) -> None:
    """Insert the missing workflows of all unfinished jobs."""
    jobs = store.get_jobs(pending_steps={"$ne": []})
    workflows = ((builders.build_job_workflow(store.settings, job), job.created_at) for job in jobs)
    insert_workflows(launchpad, store, workflows)


def create_job(
    kind: JobKind,
    formula: str,
    repeat: int,
    calculator: CalculatorSettings,
    steps: list[str],
    level: str,
) -> Job:
    identity = repr((kind, formula, repeat, level, steps))
    return Job(
        job_id="job-" + hashlib.sha256(identity.encode()).hexdigest()[:12],
        kind=kind,
        formula=formula,
        reduced_formula="" if kind == "variable" else reduce_formula(formula),
        repeat=repeat,
        level=level,
        calculator=calculator,
        steps=steps,
        pending_steps=steps,
    )


def create_variable_search_jobs(store: CampaignStore) -> list[Job]:
    """Return the job of the variable-composition search, if the settings enable it."""
    settings = store.settings
    if not settings.search.variable_structures:
        return []
    system, level = "-".join(settings.space.elements), store.levels["search"]
    return [create_job("variable", system, 1, settings.search_calculator, ["search"], level)]


def create_import_jobs(
    store: CampaignStore, candidates: Sequence[Candidate], level: str, pressure_gpa: float | None
) -> list[Job]:
    """Store each candidate once as a finished search, and return the jobs for its properties."""
    formulas = [Crystal.from_dict(candidate.structure).formula for candidate in candidates]
    searches = [
        ImportedSearch(
            finished=True, candidates=[candidate], level=level, pressure_gpa=pressure_gpa
        )
        for candidate in candidates
    ]
    settings = store.settings
    repeats = store.add_imported_searches(formulas, searches, settings.search.repeats + 1)
    steps, property_level = builders.PROPERTY_STEPS, store.levels["properties"]
    return [
        create_job("import", formula, repeat, settings.calculator, steps, property_level)
        for formula, repeat in zip(formulas, repeats, strict=True)
    ]


def create_verification_jobs(
    store: CampaignStore, formulas: Sequence[str], settings: Settings
) -> list[VerificationJob]:
    """Create jobs for the named compositions or crystals, else for the best distinct finalists."""
    samples = [sample for sample in store.get_calculated_samples() if sample.converged]
    # Screen without verifications, so that a rerun selects the same samples.
    unverified = [apply_discovery_criteria(s, store.settings.discovery) for s in samples]
    if formulas:
        # A verification can make another sample the best of its cell; then both are selected.
        selected = [_find_sample(x, group) for x in formulas for group in (unverified, samples)]
    else:
        finalists = [sample for sample in select_distinct_crystals(unverified) if sample.finalist]
        selected = finalists[: settings.verify.most]

    calculator, steps = settings.verify_calculator, settings.verify.steps
    level = create_calculator(calculator).level
    verified_keys = {(job.formula, job.repeat) for job in store.get_verification_jobs()}
    jobs = []
    for name in dict.fromkeys(sample.name for sample in selected):
        # Continuing with a sample that already has a job reuses that job's steps.
        duplicates = [sample for sample in [*selected, *samples] if sample.name == name]
        sample = next(
            (s for s in duplicates if (s.formula, s.repeat) in verified_keys), duplicates[0]
        )
        job = create_job("verify", sample.formula, sample.repeat, calculator, steps, level)
        fields = sample.model_dump(include={"energy_ev", "density_per_a3", "space_group"})
        jobs.append(VerificationJob(**dict(job), **fields))
    return jobs


def _find_sample(name: str, samples: Sequence[Sample]) -> Sample:
    """Return the crystal of that name, else the best of that cell, else of that composition."""
    ranked = select_best_per_composition(samples)
    named = [sample for sample in [*ranked, *samples] if sample.name == name]
    if named and name != named[0].formula:
        return named[0]
    matches = [s for s in ranked if s.formula == format_formula(parse_formula(name))]
    matches += [s for s in ranked if s.reduced_formula == reduce_formula(name)]
    if not matches:
        raise BnoError(f"The campaign has no relaxed structure of {name}. See `bno results --all`.")
    return matches[0]
