"""Workflow builders. They are pure functions of the settings, and need no database."""

from collections.abc import Iterable, Sequence
from typing import Any

from fireworks import Firework, FWorker, Workflow
from fireworks.utilities.fw_serializers import load_object

from bno_workflows.config.settings import CalculatorSettings, FireworkSettings, Settings
from bno_workflows.schemas.jobs import Job
from bno_workflows.store.collections import Document, get_campaign_id

LIGHT_CATEGORY = "bno-light"
DFT_CATEGORY = "bno-dft"
PROPERTY_STEPS = ["relax", "elastic", "phonon"]
BRANCH_STEPS = ["search", *PROPERTY_STEPS]
LEARNING_STEPS = ["learn", "score"]
# Later steps have priority, so that compositions finish one by one.
PRIORITIES = {step: n for n, step in enumerate([*BRANCH_STEPS, "record", "score", "learn"], 1)}
JOB_PRIORITY = 10  # above all steps of a round, since a user is waiting for a job
# By stored name, because the tasks import this module to add rounds and jobs.
TASK_CLASSES = {
    "search": "tasks.SearchTask",
    "relax": "tasks.RelaxTask",
    "elastic": "tasks.ElasticTask",
    "phonon": "tasks.PhononTask",
    "record": "tasks.RecordTask",
    "learn": "tasks.LearnTask",
    "score": "tasks.ScoreTask",
    "verify": "job_tasks.VerifyTask",
    "choose": "job_tasks.ChooseTask",
    "label": "job_tasks.LabelTask",
    "variable": "job_tasks.VariableSearchTask",
}


def count_composition_fireworks(settings: Settings) -> int:
    return len(BRANCH_STEPS) * settings.search.repeats + 1


def get_step_calculator(step: str, settings: Settings) -> CalculatorSettings:
    return settings.search_calculator if step == "search" else settings.calculator


def get_category(calculator: CalculatorSettings) -> str:
    return DFT_CATEGORY if calculator.is_dft else LIGHT_CATEGORY


def get_worker_categories(worker: FWorker) -> list[str]:
    """Return the categories that `bno` launches: the default two, and any that `worker` adds."""
    categories = [worker.category] if isinstance(worker.category, str) else worker.category
    return sorted({LIGHT_CATEGORY, DFT_CATEGORY, *filter(None, categories)})


def get_step_options(step: str, settings: Settings) -> FireworkSettings:
    """Merge the `fireworks` settings of one step over those of `all`."""
    sections: dict[Any, FireworkSettings] = settings.fireworks
    common, specific = (sections.get(key, FireworkSettings()) for key in ("all", step))
    return FireworkSettings(
        priority=common.priority if specific.priority is None else specific.priority,
        category=specific.category or common.category,
        tags=tuple(dict.fromkeys(common.tags + specific.tags)),
        queueadapter=common.queueadapter | specific.queueadapter,
    )


def build_composition_workflow(
    settings: Settings,
    formula: str,
    round_number: int,
    fw_ids: Iterable[int] | None = None,
    *,
    steps: Sequence[str] = BRANCH_STEPS,
    repeats: Iterable[int] | None = None,
) -> Workflow:
    """Build a chain of `steps` for each repeat, joined by one record step."""
    id_iterator = iter(fw_ids or ())
    parameters = {"formula": formula, "round": round_number}
    fireworks, leaves = [], []
    for repeat in repeats or range(1, settings.search.repeats + 1):
        parents: list[Firework] = []
        for step in steps:
            category = get_category(get_step_calculator(step, settings))
            spec = _build_spec(settings, step, PRIORITIES[step], category) | parameters
            task = _create_task(step, **parameters, repeat=repeat)
            name = f"{formula} {step} {repeat}" if repeat else f"{formula} {step}"
            parents = [Firework(task, spec, name, fw_id=next(id_iterator, None), parents=parents)]
            fireworks += parents
        leaves += parents
    spec = _build_spec(settings, "record", PRIORITIES["record"], LIGHT_CATEGORY) | parameters
    task, name = _create_task("record", **parameters), f"{formula} record"
    fireworks.append(Firework(task, spec, name, fw_id=next(id_iterator, None), parents=leaves))
    return Workflow(fireworks, name=formula, metadata=_build_metadata(settings) | parameters)


def build_learning_workflow(settings: Settings, round_number: int, fw_ids: list[int]) -> Workflow:
    fireworks: list[Firework] = []
    for step, fw_id in zip(LEARNING_STEPS, fw_ids, strict=True):
        spec = _build_spec(settings, step, PRIORITIES[step], LIGHT_CATEGORY)
        spec["round"] = round_number
        task, name = _create_task(step, round=round_number), f"round {round_number} {step}"
        fireworks.append(Firework(task, spec, name, fw_id=fw_id, parents=fireworks[-1:]))
    metadata = _build_metadata(settings) | {"round": round_number}
    return Workflow(fireworks, name=f"round {round_number} ML", metadata=metadata)


def build_job_workflow(settings: Settings, job: Job) -> Workflow:
    """Build a chain of steps. Label steps instead all depend on the step that selects them."""
    fireworks: list[Firework] = []
    for index, (step, fw_id) in enumerate(zip(job.steps, job.fw_ids, strict=True)):
        step_type = step.split()[0]  # "label 2" has the settings of "label"
        category = LIGHT_CATEGORY if step == "choose" else get_category(job.calculator)
        spec = _build_spec(settings, step_type, JOB_PRIORITY + index, category)
        spec |= {"formula": job.formula, "bno_job_id": job.job_id}
        if job.kind == "import":
            task = _create_task(
                step, formula=job.formula, round=0, repeat=job.repeat, job=job.job_id
            )
        else:
            task_key = step_type if job.kind == "label" else job.kind
            task = _create_task(task_key, job=job.job_id, step=step)
        parents = fireworks[:1] if job.kind == "label" else fireworks[-1:]
        name = f"{job.formula} {step} {job.level}"
        fireworks.append(Firework(task, spec, name, fw_id=fw_id, parents=parents))
    metadata = _build_metadata(settings) | {"formula": job.formula, "level": job.level}
    return Workflow(fireworks, name=f"{job.formula} {job.kind}", metadata=metadata)


def _create_task(key: str, **parameters: object) -> Any:
    return load_object({"_fw_name": f"{{{{{__package__}.{TASK_CLASSES[key]}}}}}", **parameters})


def _build_spec(settings: Settings, step: str, priority: int, category: str) -> Document:
    options = get_step_options(step, settings)
    spec = {
        "bno_campaign_id": get_campaign_id(settings.name),
        "step": step,
        "tags": list(options.tags),
        "_add_launchpad_and_fw_id": True,
        "_category": options.category or category,
        "_priority": priority if options.priority is None else options.priority,
    }
    if options.queueadapter:
        spec["_queueadapter"] = options.queueadapter
    return spec


def _build_metadata(settings: Settings) -> Document:
    return {"campaign": settings.name, "bno_campaign_id": get_campaign_id(settings.name)}
