"""Rounds and their compositions."""

from typing import Literal

from bno_workflows.schemas.base import Record
from bno_workflows.schemas.learning import Decision, Scores

CompositionState = Literal["pending", "done", "failed"]


class RoundMember(Record):
    formula: str
    fw_ids: list[int]


class Composition(RoundMember):
    round: int
    state: CompositionState


class Round(Record):
    round: int
    size: int
    learning_fw_ids: list[int]
    members: list[RoundMember] = []
    decision: Decision | None = None
    scores: dict[str, Scores] | None = None

    @property
    def is_open(self) -> bool:
        """Whether its last Firework, which stores the scores, has not completed."""
        return self.scores is None
