"""The retry policy for fizzled Fireworks."""

from collections import Counter

from bno_workflows.campaign.session import Campaign
from bno_workflows.errors import BnoError
from bno_workflows.launchpad.failures import Failure, FailureType, find_failures
from bno_workflows.store.collections import Document

MAX_ATTEMPTS: dict[FailureType, int] = {"error": 3, "set-up": 3, "loss": 8, "false start": 5}
RETRY_HINT = (
    "Fix the cause, then run the same command. The campaign's settings are frozen: if the cause "
    "is a setting, start a new campaign in another directory with --dir."
)


class CampaignAbortedError(BnoError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The campaign has halted: {cause}\n{RETRY_HINT}")
        self.cause = cause


class RetryPolicy:
    """Attempts are counted in memory, so each new command retries every failure."""

    def __init__(self, campaign: Campaign, query: Document) -> None:
        self._launchpad = campaign.launchpad
        self._store = campaign.store
        self._query = query
        self._attempt_counts: Counter[object] = Counter()
        self._exhausted_ids: set[int] = set()

    def rerun_all_failures(self) -> None:
        for failure in find_failures(self._launchpad, self._query):
            self._launchpad.rerun_fw(failure.fw_id)

    def retry_new_failures(self) -> bool:
        """Rerun those with attempts left, and return whether there were any new failures."""
        query = self._query | {"fw_id": {"$nin": list(self._exhausted_ids)}}
        failures = find_failures(self._launchpad, query)
        for failure in failures:
            key: object = failure.failure_type  # setup failures share one counter
            if failure.failure_type != "set-up":
                # A search of several days meets many walltimes, so progress resets its counter.
                key = failure.fw_id, failure.failure_type, self._get_search_progress(failure)
            self._attempt_counts[key] += 1
            if self._attempt_counts[key] < MAX_ATTEMPTS[failure.failure_type]:
                self._launchpad.rerun_fw(failure.fw_id)
            elif failure.failure_type in ("set-up", "false start"):
                raise CampaignAbortedError(str(failure))
            else:
                self._exhausted_ids.add(failure.fw_id)
        return bool(failures)

    def _get_search_progress(self, failure: Failure) -> int:
        """Return how many structures the failed Firework's own search has evaluated."""
        task = failure.task
        if "SearchTask" not in task["_fw_name"]:
            return 0
        if "job" in task:
            task = self._store.get_jobs(job_id=task["job"])[0].model_dump()
        output = self._store.get_step_output(task["formula"], task["repeat"], "search")
        return output["tried"] if output else 0
