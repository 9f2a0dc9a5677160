"""The collections `bno_steps` and `bno_labels`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pymongo.errors import DuplicateKeyError

from bno_workflows.schemas.search import ImportedSearch
from bno_workflows.schemas.training import Label
from bno_workflows.store.base import BaseStore
from bno_workflows.store.collections import (
    IMPORTED_ROW_REPEATS,
    Document,
    insert_missing,
)
from bno_workflows.utils.hashing import compute_hash


class StepStore(BaseStore):
    def get_step(self, formula: str, repeat: int, step: str) -> Document | None:
        return self._db.bno_steps.find_one(self._get_step_filter(formula, repeat, step))

    def get_step_output(self, formula: str, repeat: int, step: str) -> Document | None:
        return (self.get_step(formula, repeat, step) or {}).get("output")

    def save_step(self, formula: str, repeat: int, step: str, values: Document) -> bool:
        """Store a step. Return False if a finished output for the same input exists."""
        replaceable = [{"input_hash": {"$ne": values["input_hash"]}}, {"output.finished": False}]
        query = self._get_step_filter(formula, repeat, step) | {"$or": replaceable}
        with suppress(DuplicateKeyError):
            update = {"$set": self._common_fields | values}
            self._db.bno_steps.update_one(query, update, upsert=True)
            return True
        return False

    def add_imported_searches(
        self, formulas: Sequence[str], searches: Sequence[ImportedSearch], first_repeat: int
    ) -> list[int]:
        """Store each search once as a search step, and return the `repeat` of each."""
        hashes = (compute_hash(search.candidates[0].structure) for search in searches)
        keys = list(zip(formulas, hashes, strict=True))
        query = {"formula": {"$in": list(set(formulas))}, "step": "search"}
        while True:  # a concurrent import may take the same repeats
            repeats = {}
            last_repeats = defaultdict[str, int](lambda: first_repeat - 1)
            fields = ["formula", "repeat", "input_hash"]
            for step in self._db.bno_steps.find(self._campaign_filter | query, fields):
                repeats[step["formula"], step["input_hash"]] = step["repeat"]
                last_repeats[step["formula"]] = max(last_repeats[step["formula"]], step["repeat"])
            documents = []
            for key, formula, search in zip(keys, formulas, searches, strict=True):
                if key in repeats:
                    continue
                repeat = last_repeats[formula] + 1
                if repeat in IMPORTED_ROW_REPEATS:
                    repeat = IMPORTED_ROW_REPEATS.stop
                repeats[key] = last_repeats[formula] = repeat
                documents.append(
                    self._common_fields
                    | self._get_step_filter(formula, repeat, "search")
                    | {"input_hash": key[1], "output": search.model_dump()}
                    | {"seconds": 0.0, "force_seconds": 0.0}
                )
            if not documents:
                return [repeats[key] for key in keys]
            insert_missing(self._db.bno_steps, documents)

    def get_run_directories(self, formula: str, repeat: int) -> dict[str, list[str]]:
        """Map each step that ran an external program to the directories of its runs."""
        query = {"formula": formula, "repeat": repeat, "run_directories.0": {"$exists": True}}
        steps = self._db.bno_steps.find(self._campaign_filter | query, ["step", "run_directories"])
        return {step["step"]: step["run_directories"] for step in steps}

    def get_elapsed_seconds(self) -> tuple[float, float]:
        """Return the total time of all steps, and the part spent in force calls."""
        sums = {"_id": None, "total": {"$sum": "$seconds"}, "force": {"$sum": "$force_seconds"}}
        groups = self._db.bno_steps.aggregate([{"$match": self._campaign_filter}, {"$group": sums}])
        return next(((group["total"], group["force"]) for group in groups), (0, 0))

    def add_labels(self, labels: Sequence[tuple[str, Label]]) -> None:
        """Store each (level, label) once."""
        documents = [
            self._common_fields
            | {"level": level, "structure_hash": compute_hash(label.structure)}
            | label.model_dump()
            for level, label in labels
        ]
        insert_missing(self._db.bno_labels, documents)

    def get_label_levels(self) -> list[str]:
        return self._db.bno_labels.distinct("level", self._campaign_filter)

    def iter_labels(self, level: str) -> Iterator[Label]:
        documents = self._db.bno_labels.find(self._campaign_filter | {"level": level})
        return map(Label.model_validate, documents.sort("structure_hash"))

    def _get_step_filter(self, formula: str, repeat: int, step: str) -> Document:
        return self._campaign_filter | {"formula": formula, "repeat": repeat, "step": step}
