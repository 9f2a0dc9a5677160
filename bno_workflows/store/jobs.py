"""The collection `bno_jobs`."""

import json
from collections.abc import Sequence
from typing import Any

from bno_workflows.schemas.jobs import Job, VerificationJob
from bno_workflows.schemas.status import JobStatus
from bno_workflows.store.base import BaseStore
from bno_workflows.store.collections import insert_missing


class JobStore(BaseStore):
    def add_jobs(self, jobs: Sequence[Job]) -> None:
        documents = [self._common_fields | job.model_dump(mode="json") for job in jobs]
        insert_missing(self._db.bno_jobs, documents)

    def get_jobs(self, **query: Any) -> list[Job]:
        """Return the matching jobs, oldest first."""
        return self._load_jobs(Job, query)

    def get_verification_jobs(self, **query: Any) -> list[VerificationJob]:
        return self._load_jobs(VerificationJob, query | {"kind": "verify"})

    def get_job_status(self, **query: Any) -> JobStatus:
        sums = {key: {"$sum": {"$size": f"${key}"}} for key in ("steps", "pending_steps")}
        pipeline = [{"$match": self._campaign_filter | query}, {"$group": {"_id": None, **sums}}]
        counts = next(self._db.bno_jobs.aggregate(pipeline), dict.fromkeys(sums, 0))
        return JobStatus(total=counts["steps"], done=counts["steps"] - counts["pending_steps"])

    def end_job_step(self, job_id: str, step: str) -> None:
        query = self._campaign_filter | {"job_id": job_id}
        self._db.bno_jobs.update_one(query, {"$pull": {"pending_steps": step}})

    def _load_jobs[T: Job](self, model: type[T], query: dict[str, Any]) -> list[T]:
        documents = self._db.bno_jobs.find(self._campaign_filter | query, {"_id": 0}).sort("fw_ids")
        # The strict settings models convert lists and paths only from JSON.
        return [model.model_validate_json(json.dumps(document)) for document in documents]
