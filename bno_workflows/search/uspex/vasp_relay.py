"""Run VASP for USPEX in the worker's environment, also when USPEX runs in a container.

USPEX calls a client script, which sends its directory through a named pipe to a server script
that the worker has started. The two share nothing but the run directory.
"""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bno_workflows.errors import SetupError
from bno_workflows.utils.files import read_log_tail, write_atomically
from bno_workflows.utils.process_watchdog import wrap_with_watchdog
from bno_workflows.utils.resources import remove_thread_limits

CLIENT_SCRIPT_NAME = "vasp.sh"
_REQUEST_PIPE = "vasp.requests"
_START_FAILURE_FILE = "vasp_did_not_start"
_CLIENT_SCRIPT = f"""root=$(cd "$(dirname "$0")" && pwd -P)
directory=$(pwd -P)
rm -f vasp.done && mkfifo vasp.done || exit
echo "${{directory#"$root"/}}" > "$root/{_REQUEST_PIPE}"
read -r _ < vasp.done
rm -f vasp.done
"""
# If VASP does not start, USPEX gets no response. It would otherwise discard every structure.
_SERVER_SCRIPT = """root=$PWD
while read -r directory <&3; do (
    cd "$directory" || exit
    rm -f OUTCAR
    {command} > output 2> vasp.err 3<&-
    if [ -e OUTCAR ]; then
        echo > vasp.done
    else
        cat output vasp.err > vasp.failed && mv vasp.failed "$root/{failure_file}"
    fi
) & done 3<> {request_pipe}
"""


@contextmanager
def serve_vasp_requests(directory: Path, vasp_command: list[str]) -> Iterator[None]:
    """Write the client script to `directory`, and run the server until the context exits."""
    for name in _REQUEST_PIPE, _START_FAILURE_FILE:
        (directory / name).unlink(missing_ok=True)
    os.mkfifo(directory / _REQUEST_PIPE, 0o600)
    write_atomically(directory / CLIENT_SCRIPT_NAME, _CLIENT_SCRIPT.encode())
    script = _SERVER_SCRIPT.format(
        command=shlex.join(vasp_command),
        failure_file=_START_FAILURE_FILE,
        request_pipe=_REQUEST_PIPE,
    )
    command = wrap_with_watchdog(remove_thread_limits(["sh", "-c", script]))
    with subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.terminate()
            (directory / _REQUEST_PIPE).unlink(missing_ok=True)


def check_vasp_started(directory: Path) -> None:
    if (directory / _START_FAILURE_FILE).exists():
        output = read_log_tail(directory / _START_FAILURE_FILE) or "none"
        raise SetupError(f"vasp_cmd started no VASP in {directory}. Output: {output}")
