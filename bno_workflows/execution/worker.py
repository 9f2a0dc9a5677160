"""A local worker: one process that runs the campaign's Fireworks until its parent exits.

It starts in the campaign directory, so that FireWorks reads the FW_config.yaml there.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.resources import limit_thread_count

POLL_INTERVAL_S = 0.1
WORKERS_LOCK = "workers.lock"


def run_worker(name: str, working_directory: str) -> None:
    """Read the worker's category, query and env as one line of JSON from standard input."""
    options = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    limit_thread_count()  # before NumPy is loaded
    from fireworks import FWorker
    from fireworks.core.rocket_launcher import launch_rocket

    from bno_workflows.campaign.directory import CampaignDirectory
    from bno_workflows.launchpad.state import find_firework

    directory = CampaignDirectory(Path.cwd())
    launchpad, worker = directory.connect_launchpad(), FWorker(name, **options)
    os.chdir(working_directory)  # a calculator's arguments may contain relative paths
    with acquire_lock(directory.runtime / WORKERS_LOCK, shared=True):
        while True:
            if find_firework(launchpad, worker.query | {"state": "READY"}):
                launch_rocket(launchpad, worker, strm_lvl="ERROR")
            else:
                time.sleep(POLL_INTERVAL_S)


def _exit_with_parent() -> None:
    """Wait for the end of standard input, which closes however the parent exits."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    run_worker(*sys.argv[1:])
