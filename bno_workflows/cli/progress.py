"""Progress on standard error: redrawn on a terminal, and one line for each change in a log."""

import time
from typing import TYPE_CHECKING, Any, Self

from rich.console import Group
from rich.live import Live
from rich.text import Text

from bno_workflows.cli.output import stderr_console

if TYPE_CHECKING:
    from bno_workflows.schemas.status import CampaignStatus, JobStatus


class ProgressDisplay:
    def __init__(self) -> None:
        self.last_status: CampaignStatus | None = None
        self.has_updates = False
        self._start_s = time.monotonic()
        self._last_line = ""
        self._live = Live(console=stderr_console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: Any) -> None:
        self._live.stop()
        if exception_type is KeyboardInterrupt:
            stderr_console.print("Stopped. Nothing is lost: the same command resumes the work.")

    def update_campaign(self, status: CampaignStatus) -> None:
        from bno_workflows.cli.tables import build_rounds_table  # loads NumPy

        self.last_status = status
        round_line = job_line = ""
        if status.rounds:
            latest = status.rounds[-1]
            round_line = (
                f"round {latest.round}: {latest.done}/{latest.compositions} compositions, "
                f"discoveries so far: {sum(r.discoveries for r in status.rounds)}"
            )
        if status.jobs.total:
            job_line = f"outside the rounds: {status.jobs.done}/{status.jobs.total} steps"
        line = ", ".join(filter(None, [round_line, job_line]))
        self._render_update(line, Group(build_rounds_table(status), job_line))

    def update_jobs(self, status: JobStatus) -> None:
        line = f"{status.done}/{status.total} steps done"
        self._render_update(line, Text(line))

    def _render_update(self, line: str, renderable: Any) -> None:
        if stderr_console.is_terminal:
            self._live.update(renderable, refresh=True)
        elif line != self._last_line:
            elapsed_s = time.monotonic() - self._start_s
            stderr_console.print(f"{elapsed_s:5.0f} s  {line}", soft_wrap=True)
        self._last_line = line
        self.has_updates = True
