"""The loop that keeps the database and the workers running until the work ends."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from bno_workflows.campaign.session import Campaign
from bno_workflows.errors import BnoError
from bno_workflows.execution.recovery import Recovery
from bno_workflows.execution.retries import CampaignAbortedError
from bno_workflows.launchpad.failures import is_database_outage
from bno_workflows.store.embedded_server import EmbeddedServer
from bno_workflows.utils.files import check_free_space

MAX_REPORTING_CPU_FRACTION = 0.03  # reading the status takes longer as a campaign grows
MIN_FREE_SPACE_MB = 50  # stop cleanly before MongoDB runs out of disk space
MAX_OUTAGE_S = 3600
SERVER_POLL_INTERVAL_S = 0.5

_log = logging.getLogger(__name__)


class Launcher(Protocol):
    def start_launching(self) -> None: ...

    def launch_pending(self) -> None: ...

    def stop_launching(self) -> None: ...


def supervise_work(
    campaign: Campaign,
    recovery: Recovery,
    launcher: Launcher | None,
    report_progress: Callable[[], object],
) -> None:
    """Loop until nothing is left to run or retry. Without a launcher, other processes run it."""
    try:
        with recovery.lock_monitor, _monitor_server(campaign.directory.server, recovery):
            _run_loop(campaign, recovery, launcher, report_progress)
    except CampaignAbortedError as error:
        campaign.store.set_halt_reason(error.cause)
        raise
    finally:
        if launcher:
            launcher.stop_launching()


def _run_loop(
    campaign: Campaign,
    recovery: Recovery,
    launcher: Launcher | None,
    report_progress: Callable[[], object],
) -> None:
    directory = campaign.directory
    min_interval_s = directory.get_config_seconds("RAPIDFIRE_SLEEP_SECS")
    has_resumed = False
    last_response_s = time.monotonic()
    while True:
        check_free_space(directory.path, MIN_FREE_SPACE_MB)
        if directory.server and directory.server.restart_if_stopped():
            recovery.reset_timeouts()
        reporting_s = 0.0
        try:
            if not has_resumed:
                if launcher:
                    launcher.start_launching()
                recovery.resume_work()
                has_resumed = True
            has_ended = recovery.run_pass()
            start_s = time.process_time()
            report_progress()
            if has_ended:
                return
            reporting_s = time.process_time() - start_s
            if launcher:
                launcher.launch_pending()
            last_response_s = time.monotonic()
        except Exception as error:
            if not is_database_outage(error) or time.monotonic() - last_response_s > MAX_OUTAGE_S:
                raise
            _log.warning("The database does not respond; retrying.")
            recovery.reset_timeouts()
        time.sleep(max(min_interval_s, reporting_s / MAX_REPORTING_CPU_FRACTION))


@contextmanager
def _monitor_server(server: EmbeddedServer | None, recovery: Recovery) -> Iterator[None]:
    """Restart it from a thread, since the loop blocks for 30 s on a server that has died."""
    stopped = threading.Event()

    def restart_until_stopped() -> None:
        with suppress(BnoError, OSError):  # the loop hits the same error, and reports it
            while server and not stopped.wait(SERVER_POLL_INTERVAL_S):
                if server.restart_if_stopped():
                    recovery.reset_timeouts()

    thread = threading.Thread(target=restart_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
