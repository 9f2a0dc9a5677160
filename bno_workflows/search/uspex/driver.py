"""Run USPEX to completion. All its state is in its run directory, so any worker can resume it."""

import subprocess
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from bno_workflows.config.identity import get_identity
from bno_workflows.config.settings import MUTABLE_SETTINGS, Settings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError, SetupError
from bno_workflows.search.uspex.inputs import write_inputs
from bno_workflows.search.uspex.parsers import count_rows
from bno_workflows.search.uspex.results import list_results_directories
from bno_workflows.search.uspex.vasp_relay import check_vasp_started, serve_vasp_requests
from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.files import read_log_tail
from bno_workflows.utils.hashing import compute_hash
from bno_workflows.utils.process_watchdog import wrap_with_watchdog
from bno_workflows.utils.resources import remove_thread_limits

# In inactivity timeouts. If all relaxations fail, files keep changing but no row is added.
GENERATION_TIMEOUT_FACTOR = 24
MAX_POLL_INTERVAL_S = 30.0
DONE_FILE = "USPEX_IS_DONE"
LOG_FILE = "uspex.log"
_STALE_MARKER_FILES = ("still_running", "still_reading", "NOT_YET")
_PROGRESS_FILE_PATTERNS = ("CalcFold*/O*CAR", "Calculation/*/O*CAR", "results*/Individuals")


def get_run_directory(
    settings: Settings,
    formula: str | None,
    repeat: int,
    environment: WorkerEnvironment | None = None,
) -> Path:
    """Return a directory that depends only on the search, not on the worker or launch."""
    identity = get_identity(settings, exclude=MUTABLE_SETTINGS)
    name = f"{formula or 'variable'}-{repeat}-{compute_hash(identity)[:8]}"
    return (environment or WorkerEnvironment.from_worker()).work_directory / "uspex" / name


def run_uspex(
    directory: Path, formula: str | None, settings: Settings, environment: WorkerEnvironment
) -> Generator[int]:
    """Periodically yield the number of evaluated structures. Closing the generator stops USPEX."""
    assert settings.search.uspex
    version = settings.search.uspex.version
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory / "bno.lock"):
        monitor = _ProgressMonitor(directory, 3600 * environment.uspex_silence_hours)
        # USPEX 25 writes no marker file, and restarts its generation count on each start.
        if version == 25 and monitor.row_count >= settings.search.structures:
            (directory / DONE_FILE).touch()
        if not (directory / DONE_FILE).exists():
            command = environment.get_command("uspex_cmd")
            with serve_vasp_requests(directory, environment.get_command("vasp_cmd")):
                write_inputs(directory, formula, settings, environment)
                yield from _run_until_complete(command, version, directory, monitor)
        monitor.poll_progress()
    yield monitor.row_count


def _run_until_complete(
    command: list[str], version: int, directory: Path, monitor: _ProgressMonitor
) -> Generator[int]:
    if version == 10:
        command = [*command, "-r"]
    while not (directory / DONE_FILE).exists():
        exit_code = yield from _run_once(command, directory, monitor)
        if (directory / DONE_FILE).exists():
            return
        if exit_code or (directory / "still_running").exists():
            error_type = BnoError if any(directory.glob("results*")) else SetupError
            output = read_log_tail(directory / LOG_FILE)
            raise error_type(f"USPEX crashed in {directory}. Output: {output}")
        if version == 25:
            (directory / DONE_FILE).touch()
        else:
            time.sleep(monitor.poll_interval_s)


def _run_once(
    command: list[str], directory: Path, monitor: _ProgressMonitor
) -> Generator[int, None, int]:
    for name in _STALE_MARKER_FILES:  # the lock guarantees that no USPEX is running here
        (directory / name).unlink(missing_ok=True)
    with (directory / LOG_FILE).open("a") as log:
        process = subprocess.Popen(
            wrap_with_watchdog(remove_thread_limits(command)),
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(monitor.poll_interval_s)
            check_vasp_started(directory)
            monitor.poll_progress()
            monitor.check_timeouts()
            yield monitor.row_count
    finally:
        process.terminate()
        process.wait()
    return process.returncode


class _ProgressMonitor:
    """Detects a hang. USPEX does not report failure, and may loop forever after a crash."""

    def __init__(self, directory: Path, inactivity_timeout_s: float) -> None:
        self.row_count = 0
        self._directory = directory
        self._inactivity_timeout_s = inactivity_timeout_s
        self._file_mtimes: list[tuple[Path, int]] = []
        self._last_write_s = self._last_row_s = time.monotonic()
        self.poll_progress()

    @property
    def poll_interval_s(self) -> float:
        """Grows with the time since the last new row."""
        return min(0.05 + (time.monotonic() - self._last_row_s) / 5, MAX_POLL_INTERVAL_S)

    def poll_progress(self) -> None:
        with suppress(FileNotFoundError):  # USPEX replaces its files concurrently
            file_mtimes = sorted(
                (path, path.stat().st_mtime_ns)
                for pattern in _PROGRESS_FILE_PATTERNS
                for path in self._directory.glob(pattern)
            )
            if file_mtimes != self._file_mtimes:
                self._file_mtimes = file_mtimes
                self._last_write_s = time.monotonic()
            results_directories = list_results_directories(self._directory)
            row_count = sum(count_rows(path / "Individuals") for path in results_directories)
            if row_count > self.row_count:
                self.row_count = row_count
                self._last_row_s = time.monotonic()

    def check_timeouts(self) -> None:
        self._check_timeout(self._last_write_s, self._inactivity_timeout_s, "no VASP output")
        generation_timeout_s = GENERATION_TIMEOUT_FACTOR * self._inactivity_timeout_s
        self._check_timeout(self._last_row_s, generation_timeout_s, "no new row in Individuals")

    def _check_timeout(self, last_event_s: float, timeout_s: float, symptom: str) -> None:
        if time.monotonic() - last_event_s > timeout_s:
            raise BnoError(
                f"USPEX hangs in {self._directory}: {symptom} for {timeout_s / 3600:.2g} hours "
                f"(see uspex_silence_hours). Output: {read_log_tail(self._directory / LOG_FILE)}"
            )
