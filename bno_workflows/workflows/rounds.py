"""Idempotent submission of rounds.

A round is first one document, inserted once, that contains the ids of all its Fireworks. Any
process may then insert the Fireworks that are missing, so a kill loses and duplicates nothing.
"""

from collections.abc import Sequence

from fireworks import LaunchPad

from bno_workflows.launchpad.insertion import allocate_fw_ids, insert_workflows
from bno_workflows.schemas.rounds import Round, RoundMember
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.workflows import builders


def submit_round(
    launchpad: LaunchPad, store: CampaignStore, number: int, formulas: Sequence[str]
) -> None:
    """Add round `number`. If it exists, `formulas` is ignored and missing Fireworks are added."""
    if not store.has_round(number):
        counts = [builders.count_composition_fireworks(store.settings)] * len(formulas)
        counts.append(len(builders.LEARNING_STEPS))
        *id_blocks, learning_ids = allocate_fw_ids(launchpad, store, counts)
        members = [
            RoundMember(formula=formula, fw_ids=fw_ids)
            for formula, fw_ids in zip(formulas, id_blocks, strict=True)
        ]
        store.add_round(
            Round(round=number, size=len(members), members=members, learning_fw_ids=learning_ids)
        )
    insert_round_workflows(launchpad, store, number)


def insert_round_workflows(launchpad: LaunchPad, store: CampaignStore, number: int) -> None:
    """Insert the missing workflows of a stored round."""
    store.add_compositions(number, store.get_round(number).members)
    created_at = store.get_round_creation_time(number)
    workflows = (
        builders.build_composition_workflow(store.settings, pending.formula, number, pending.fw_ids)
        for pending in store.get_compositions(round=number, state="pending")
    )
    insert_workflows(launchpad, store, ((workflow, created_at) for workflow in workflows))
    submit_learning_if_ready(launchpad, store, number)


def submit_learning_if_ready(launchpad: LaunchPad, store: CampaignStore, number: int) -> bool:
    """Add the round's ML workflow and return True if none of its compositions is pending."""
    if store.get_compositions(round=number, state="pending", limit=1):
        return False
    stored = store.get_round(number)
    if stored.is_open:
        workflow = builders.build_learning_workflow(store.settings, number, stored.learning_fw_ids)
        insert_workflows(launchpad, store, [(workflow, store.get_round_creation_time(number))])
    return True
