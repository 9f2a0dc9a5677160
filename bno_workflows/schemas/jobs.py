"""Workflows outside the rounds."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.schemas.base import Record
from bno_workflows.schemas.results import SAME_DENSITY_PER_A3, SAME_ENERGY_EV, Result

# Stored values: a sample's verification, one search's labels, an imported structure's
# properties, and a variable-composition search.
JobKind = Literal["verify", "label", "import", "variable"]


class Job(Record):
    """A workflow outside the rounds."""

    job_id: str
    kind: JobKind
    formula: str
    reduced_formula: str
    repeat: int
    level: str
    calculator: CalculatorSettings
    steps: list[str]
    pending_steps: list[str]
    fw_ids: list[int] = []
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def get_step_key(self, step: str) -> tuple[str, int, str]:
        return self.formula, self.repeat, f"{step} {self.level}"


class VerificationJob(Job):
    """A job with the values that identify the sample to verify."""

    energy_ev: float
    density_per_a3: float
    space_group: str | None

    def matches_result(self, result: Result) -> bool:
        """Return whether `result` is the verified structure, regardless of cell and search."""
        return (
            (result.reduced_formula, result.space_group) == (self.reduced_formula, self.space_group)
            and abs((result.energy_ev or 0) - self.energy_ev) < SAME_ENERGY_EV
            and abs((result.density_per_a3 or 0) - self.density_per_a3) < SAME_DENSITY_PER_A3
        )
