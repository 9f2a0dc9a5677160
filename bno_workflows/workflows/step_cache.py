"""Step outputs, stored under a hash of their input so that a rerun repeats no work."""

import time

from bno_workflows.calculators.base import Calculator
from bno_workflows.errors import BnoError
from bno_workflows.schemas.base import Record
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.collections import Document
from bno_workflows.utils.hashing import compute_hash

type StepKey = tuple[str, int, str]  # formula, repeat, step name


class StepCache:
    def __init__(self, store: CampaignStore, key: StepKey, step_input: object) -> None:
        self._store = store
        self._key = key
        self._input_hash = compute_hash(step_input)
        stored = store.get_step(*key) or {}
        if stored.get("input_hash") != self._input_hash:
            stored = {}
        self.output: Document | None = stored.get("output")
        self._run_directories: list[str] = stored.get("run_directories", [])
        self._force_seconds: float = stored.get("force_seconds", 0.0)
        self._start_s = time.perf_counter() - stored.get("seconds", 0)

    def save_output(self, output: Record, calculator: Calculator) -> None:
        """Store `output`, with what `calculator` has recorded since the previous call."""
        recorder = calculator.recorder
        self._store.add_labels(recorder.labels)
        self._force_seconds += recorder.force_seconds
        self._run_directories = [*dict.fromkeys(self._run_directories + recorder.run_directories)]
        recorder.clear_records()
        self.output = output.model_dump()
        values = {
            "input_hash": self._input_hash,
            "output": self.output,
            "seconds": time.perf_counter() - self._start_s,
            "force_seconds": self._force_seconds,
            "run_directories": self._run_directories,
        }
        if not self._store.save_step(*self._key, values):  # another launch finished first
            self.output = self._store.get_step_output(*self._key)


def get_finished_output(store: CampaignStore, key: StepKey) -> Document:
    output = store.get_step_output(*key)
    if output is None or output.get("finished") is False:
        formula, repeat, step = key
        raise BnoError(
            f"Step {step!r} of {formula}, repeat {repeat}, has no output. Rerun its Firework."
        )
    return output
