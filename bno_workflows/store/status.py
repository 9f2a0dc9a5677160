"""The progress of a campaign."""

from collections import Counter

from bno_workflows.properties.ranking import select_distinct_crystals
from bno_workflows.schemas.status import CampaignStatus, RoundStatus
from bno_workflows.store.campaign import CampaignStore


def get_campaign_status(store: CampaignStore) -> CampaignStatus:
    rounds = store.get_rounds()
    done_counts = store.count_by_fields("bno_compositions", ["round"], state="done")
    stable_counts = store.count_by_fields("bno_samples", ["round", "elastically_stable"])
    discoveries = select_distinct_crystals(store.get_summaries(discovery=True))
    discovery_counts = Counter(discovery.round for discovery in discoveries)
    failed_compositions = store.get_compositions(state="failed")
    stop_reason = rounds[-1].decision.stop_reason if rounds and rounds[-1].decision else None
    store.refresh_state()
    step_seconds, force_seconds = store.get_elapsed_seconds()
    return CampaignStatus(
        name=store.settings.name,
        level=store.levels["properties"],
        finished=bool(stop_reason) and not any(r.is_open for r in rounds),
        stop_reason=stop_reason,
        step_seconds=step_seconds,
        force_seconds=force_seconds,
        core_hours=store.core_hours,
        capped=store.is_budget_exhausted,
        jobs=store.get_job_status(),
        rounds=[
            RoundStatus(
                round=r.round,
                compositions=r.size,
                done=done_counts[r.round,],
                failed=[c.formula for c in failed_compositions if c.round == r.round],
                stable_samples=stable_counts[r.round, True],
                discoveries=discovery_counts[r.round],
                scores=r.scores,
            )
            for r in rounds
        ],
    )
