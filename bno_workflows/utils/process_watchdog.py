"""Run a program so that it terminates when its parent process does, even after `kill -9`.

An orphan would occupy cores, and write into a directory where its work has been resumed.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

POLL_INTERVAL_S = 0.2
TERMINATION_TIMEOUT_S = 5  # for an MPI launcher to terminate its ranks


def wrap_with_watchdog(command: Sequence[object]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *map(str, command)]


def _run_child(parent_pid: int, command: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    child = subprocess.Popen(command, start_new_session=True)
    with suppress(KeyboardInterrupt):
        while os.getppid() == parent_pid and child.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_INTERVAL_S)
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal_number)
            child.wait(TERMINATION_TIMEOUT_S)
    exit_code = child.wait()
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    sys.exit(_run_child(int(sys.argv[1]), sys.argv[2:]))
