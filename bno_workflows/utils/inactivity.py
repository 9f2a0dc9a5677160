"""Measure how long values stay unchanged, by the local clock: other nodes' clocks may be wrong."""

import time
from collections.abc import Hashable, Mapping


class InactivityTracker:
    def __init__(self) -> None:
        self._last_changes: dict[Hashable, tuple[object, float]] = {}

    def get_idle_seconds(self, snapshots: Mapping[Hashable, object]) -> dict[Hashable, float]:
        """Return the time since each key's snapshot changed. Absent keys are dropped."""
        now_s = time.monotonic()
        previous_changes = self._last_changes
        changes = {}
        for key, snapshot in snapshots.items():
            previous = previous_changes.get(key)
            changes[key] = previous if previous and previous[0] == snapshot else (snapshot, now_s)
        self._last_changes = changes
        return {key: now_s - changed_s for key, (_, changed_s) in changes.items()}

    def reset_timers(self) -> None:
        """Restart all timers. Any thread may call this."""
        self._last_changes = {}
