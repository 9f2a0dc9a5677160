"""Progress, preflight checks and cost estimates."""

from typing import Literal

from bno_workflows.schemas.base import Record
from bno_workflows.schemas.learning import Scores

CampaignState = Literal["running", "finished", "capped", "halted", "idle"]


class SetupCheck(Record):
    """One row of the `bno check` output."""

    subject: str
    ok: bool
    message: str


class WorkEstimate(Record):
    """One row of a dry run. Counts assume that the campaign runs `max_rounds` rounds."""

    step: str
    runs_on: str
    category: str
    first_round: int
    fireworks: int
    core_hours: float | None  # None for a calculator without a cost model


class RoundStatus(Record):
    round: int
    compositions: int
    done: int
    failed: list[str]
    stable_samples: int
    discoveries: int  # distinct crystals
    scores: dict[str, Scores] | None


class JobStatus(Record):
    """Fireworks outside the rounds."""

    total: int = 0
    done: int = 0


class CampaignStatus(Record):
    name: str
    level: str
    finished: bool
    stop_reason: str | None
    step_seconds: float
    force_seconds: float
    core_hours: float
    capped: bool  # whether `core_hours` has reached `max_core_hours`
    state: CampaignState | None = None  # None in a report, which has no access to worker state
    halt_reason: str | None = None
    resume_command: str | None = None
    failures: list[str] = []  # the first fizzled fireworks, with their causes
    rounds: list[RoundStatus]
    jobs: JobStatus

    @property
    def description(self) -> str:
        """The predicate of a sentence about the campaign."""
        if self.finished:
            return f"finished: {self.stop_reason}"
        if self.halt_reason:
            return f"has halted: {self.halt_reason.rstrip('.')}"
        if self.capped:
            return "has stopped at max_core_hours"
        if self.state == "idle":
            return "is not finished, and nothing is running"
        return "is running" if self.state == "running" else "is not finished"
