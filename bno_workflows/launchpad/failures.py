"""The type and message of each fizzled Firework."""

import re
from typing import Literal, NamedTuple, Self

from fireworks import FWAction, LaunchPad
from fireworks.core.launchpad import LockedWorkflowError
from pymongo.errors import PyMongoError, WriteError

from bno_workflows.errors import BnoError, SetupError
from bno_workflows.launchpad.state import get_stored_data
from bno_workflows.store.collections import Document

# Stored values. "error": specific to the task. "set-up": any task would fail. "loss": the worker
# or the database stopped. "false start": the queue job exited before it started the Firework.
FailureType = Literal["error", "set-up", "loss", "false start"]
WORKER_EXIT_MESSAGE = "Its worker died."
_EXCEPTION_LINE = re.compile(r"^  .*\n(\S.*)", re.MULTILINE)


class Failure(NamedTuple):
    fw_id: int
    name: str
    task: Document
    failure_type: FailureType
    cause: str

    def __str__(self) -> str:
        return f"`{self.name}` (firework {self.fw_id}) failed. {self.cause}"


class TaskError(Exception):
    """Wraps a task's exception. FireWorks stores `to_dict()` with the launch."""

    def __init__(self, failure_type: FailureType, message: str) -> None:
        super().__init__(message)
        self.failure_type = failure_type

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        first_line = str(error).strip().partition("\n")[0]
        summary = f"{type(error).__name__}: {first_line}".removesuffix(": ")
        message = str(error) if isinstance(error, BnoError) else summary
        if is_database_outage(error):
            return cls("loss", message)
        return cls("set-up" if isinstance(error, SetupError) else "error", message)

    def to_dict(self) -> Document:
        return {"bno_failure": self.failure_type, "_message": str(self)}


def is_database_outage(error: BaseException | None) -> bool:
    """Follow the exception chain, since FireWorks converts some of pymongo's errors."""
    if error is None or isinstance(error, WriteError):  # a rejected document is no outage
        return False
    if isinstance(error, PyMongoError | LockedWorkflowError):
        return True
    return is_database_outage(error.__context__)


def find_failures(launchpad: LaunchPad, query: Document, limit: int = 0) -> list[Failure]:
    fields = ["fw_id", "name", "launches", "spec._exception_details", "spec._tasks"]
    fireworks = launchpad.fireworks.find(query | {"state": "FIZZLED"}, fields, limit=limit)
    return [
        Failure(fw["fw_id"], fw["name"], fw["spec"]["_tasks"][0], *_read_failure(launchpad, fw))
        for fw in fireworks
    ]


def fizzle_launch(
    launchpad: LaunchPad, launch_id: int, failure_type: FailureType, cause: str
) -> None:
    action = FWAction(stored_data=TaskError(failure_type, cause).to_dict(), exit=True)
    launchpad.complete_launch(launch_id, action, "FIZZLED")


def _read_failure(launchpad: LaunchPad, firework: Document) -> tuple[FailureType, str]:
    stored = get_stored_data(launchpad, {"launch_id": {"$in": firework["launches"]}})
    # A Firework whose task cannot be imported is fizzled without a launch.
    exception = stored.get("_exception") if stored else firework["spec"].get("_exception_details")
    details = (exception or {}).get("_details") or stored
    if "bno_failure" in details:
        return details["bno_failure"], details["_message"]
    # Only a traceback is stored for errors inside FireWorks, and by releases up to 0.4.
    traceback = (exception or {}).get("_stacktrace", "")
    if not (exception_lines := _EXCEPTION_LINE.findall(traceback)):
        return "loss", WORKER_EXIT_MESSAGE
    cause = exception_lines[-1]
    if "pymongo.errors." in traceback and "DocumentTooLarge" not in cause:
        return "loss", cause
    is_setup_error = not stored or cause.startswith(f"{SetupError.__module__}.SetupError:")
    if cause.startswith(f"{BnoError.__module__}."):
        cause = cause.partition(": ")[2]
    return "set-up" if is_setup_error else "error", cause
