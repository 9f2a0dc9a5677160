"""The collections `bno_rounds` and `bno_compositions`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from bno_workflows.schemas.learning import CompositionPrediction, Decision, Scores
from bno_workflows.schemas.rounds import Composition, CompositionState, Round, RoundMember
from bno_workflows.store.base import BaseStore
from bno_workflows.store.collections import Document, insert_missing


class RoundStore(BaseStore):
    def has_round(self, number: int) -> bool:
        return self._find_round(number, ["_id"]) is not None

    def get_round(self, number: int) -> Round:
        return Round.model_validate(self._find_round(number))

    def get_round_creation_time(self, number: int) -> datetime:
        return (self._find_round(number, ["_id"]) or {})["_id"].generation_time

    def get_rounds(self) -> list[Round]:
        """Return all rounds in order, with their long lists emptied."""
        projection = {"members": 0, "decision.choices": {"$slice": 0}}
        projection["decision.trained_on"] = {"$slice": 0}
        documents = self._db.bno_rounds.find(self._campaign_filter, projection).sort("round")
        return [Round.model_validate(document) for document in documents]

    def get_prediction(self, deciding_round: int, formula: str) -> CompositionPrediction | None:
        query = {"round": deciding_round, "decision.choices.formula": formula}
        document = self._db.bno_rounds.find_one(
            self._campaign_filter | query, {"decision.choices.$": 1}
        )
        return CompositionPrediction(**document["decision"]["choices"][0]) if document else None

    def add_round(self, new_round: Round) -> None:
        document = new_round.model_dump(exclude_none=True) | {"created_at": datetime.now(UTC)}
        insert_missing(self._db.bno_rounds, [self._common_fields | document])

    def set_decision(self, number: int, decision: Decision) -> None:
        """Store the decision, unless the round already has one."""
        values = {"decision": decision.model_dump(), "decided_at": datetime.now(UTC)}
        self._update_round({"round": number, "decision": {"$exists": False}}, values)

    def set_choices(self, number: int, choices: Sequence[CompositionPrediction]) -> None:
        """Add selected compositions to a decision that stopped the campaign."""
        values = {"decision.choices": [prediction.model_dump() for prediction in choices]}
        self._update_round({"round": number}, values)

    def set_scores(self, number: int, scores: dict[str, Scores]) -> None:
        values = {"scores": {target: score.model_dump() for target, score in scores.items()}}
        self._update_round({"round": number}, values)

    def add_compositions(self, number: int, members: list[RoundMember]) -> None:
        fields = self._common_fields | {"round": number, "state": "pending"}
        insert_missing(self._db.bno_compositions, [fields | m.model_dump() for m in members])

    def get_compositions(self, *, limit: int = 0, **query: Any) -> list[Composition]:
        documents = self._db.bno_compositions.find(self._campaign_filter | query, limit=limit)
        return [Composition.model_validate(document) for document in documents]

    def end_composition(self, formula: str, state: CompositionState) -> None:
        query = self._campaign_filter | {"formula": formula, "state": {"$ne": "done"}}
        self._db.bno_compositions.update_one(query, {"$set": {"state": state}})

    def _find_round(self, number: int, fields: list[str] | None = None) -> Document | None:
        return self._db.bno_rounds.find_one(self._campaign_filter | {"round": number}, fields)

    def _update_round(self, query: Document, values: Document) -> None:
        self._db.bno_rounds.update_one(self._campaign_filter | query, {"$set": values})
