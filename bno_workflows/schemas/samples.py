"""A result as a campaign stores it."""

from collections.abc import Iterable

from bno_workflows.schemas.results import Result
from bno_workflows.schemas.verification import Verification


class Sample(Result):
    """The result of one of a composition's searches in a campaign."""

    name: str | None = None  # crystal name, unique within a level; set by the store
    round: int
    repeat: int
    verification: Verification | None = None
    source: str | None = None  # the file and line of imported properties
    run_directories: dict[str, list[str]] = {}  # VASP and USPEX directories by step


class SampleList(list[Sample]):
    """Samples returned by an API call, with the Firework ids if the call only submitted work."""

    def __init__(
        self, samples: Iterable[Sample] = (), submitted_fw_ids: list[int] | None = None
    ) -> None:
        super().__init__(samples)
        self.submitted_fw_ids = submitted_fw_ids

    @property
    def is_submitted(self) -> bool:
        return self.submitted_fw_ids is not None
