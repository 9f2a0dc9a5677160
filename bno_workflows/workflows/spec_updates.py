"""Applying a changed `fireworks` setting to the Fireworks that have not run yet."""

import json
from collections import defaultdict
from functools import partial

from fireworks import LaunchPad

from bno_workflows.config.settings import Settings
from bno_workflows.launchpad.insertion import update_pending_specs
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.workflows import builders

_SCHEDULING_KEYS = ("_priority", "_category", "_queueadapter", "tags")


def apply_firework_settings(launchpad: LaunchPad, store: CampaignStore, settings: Settings) -> None:
    """Rebuild each unfinished workflow with the old and the new settings, and write the changes."""
    if settings.fireworks == store.settings.fireworks:
        return
    factories = [
        partial(builders.build_job_workflow, job=job)
        for job in store.get_jobs(pending_steps={"$ne": []})
    ]
    factories += [
        partial(builders.build_learning_workflow, round_number=r.round, fw_ids=r.learning_fw_ids)
        for r in store.get_rounds()
    ]
    factories += [
        partial(
            builders.build_composition_workflow,
            formula=composition.formula,
            round_number=composition.round,
            fw_ids=composition.fw_ids,
        )
        for composition in store.get_compositions(state={"$ne": "done"})
    ]
    ids_by_change = defaultdict(list)
    for build_workflow in factories:
        for pair in zip(
            build_workflow(store.settings).fws, build_workflow(settings).fws, strict=True
        ):
            specs = [{k: fw.spec[k] for k in _SCHEDULING_KEYS if k in fw.spec} for fw in pair]
            ids_by_change[json.dumps(specs)].append(pair[0].fw_id)
    for change, fw_ids in ids_by_change.items():
        update_pending_specs(launchpad, fw_ids, *json.loads(change))
