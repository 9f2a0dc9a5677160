"""Releasing the workflow locks of dead workers. FireWorks' locks have no owner and no age."""

import threading
from collections import deque
from typing import Self

from fireworks import LaunchPad
from pymongo.errors import PyMongoError

from bno_workflows.launchpad.state import get_workflow_filter
from bno_workflows.store.collections import Document
from bno_workflows.utils.inactivity import InactivityTracker

POLL_INTERVAL_S = 0.5


class StaleLockMonitor:
    """Runs in a thread, since recovery itself may be blocked on a stale lock."""

    def __init__(self, launchpad: LaunchPad, campaign_id: str, timeout_s: float) -> None:
        self._workflows = launchpad.workflows
        self._timeout_s = timeout_s
        self._locked_filter = get_workflow_filter(campaign_id) | {"locked": True}
        self._stopped = threading.Event()
        self.released_ids: deque[object] = deque()  # these workflows may be half updated

    def __enter__(self) -> Self:
        threading.Thread(target=self._release_stale_locks, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def find_locked_workflows(self) -> list[Document]:
        return list(self._workflows.find(self._locked_filter, ["updated_on"]))

    def _release_stale_locks(self) -> None:
        tracker = InactivityTracker()
        while not self._stopped.wait(POLL_INTERVAL_S):
            try:
                locked = {workflow["_id"]: workflow for workflow in self.find_locked_workflows()}
                for workflow_id, idle_s in tracker.get_idle_seconds(locked).items():
                    if idle_s > self._timeout_s:
                        update = {"$unset": {"locked": True}}
                        self._workflows.update_one(locked[workflow_id], update)
                        self.released_ids.append(workflow_id)
                        tracker.reset_timers()
            except PyMongoError:
                tracker.reset_timers()
