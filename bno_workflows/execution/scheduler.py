"""A Slurm or PBS scheduler, as a FireWorks queue adapter file describes it."""

import getpass
import logging
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fireworks.utilities.fw_serializers import load_object_from_file

from bno_workflows.errors import BnoError
from bno_workflows.utils.files import read_log_tail

COMMAND_TIMEOUT_S = 60
_PBS_LIVE_JOB = re.compile(r"^(\d+)\S*\s.*\s[^CFX\s]\s+\S+\s*$", re.MULTILINE)  # by state column

_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, adapter_file: Path) -> None:
        try:
            self.adapter = load_object_from_file(str(adapter_file))
            self.queue_type: str = self.adapter.q_type
        except Exception as error:  # FireWorks raises many exception types
            cause = " ".join(str(error).split())
            raise BnoError(f"{adapter_file} is not a queue adapter: {cause}") from error
        self._commands = self.adapter.q_commands[self.queue_type]
        self._last_error = ""

    def poll_job_ids(self) -> set[str] | None:
        """Return `list_job_ids()`, or None if the scheduler does not respond."""
        try:
            return self.list_job_ids()
        except BnoError as error:
            if str(error) != self._last_error:
                self._last_error = str(error)
                _log.warning("The scheduler does not respond: %s", error)
            return None

    def list_job_ids(self) -> set[str]:
        """Return the ids of the user's pending and running jobs."""
        command = [self._commands["status_cmd"], "-u", getpass.getuser()]
        if self.queue_type == "SLURM":
            return set(run_command([*command, "--all", "--noheader", "--format=%i"]).split())
        if self.queue_type == "PBS":
            return set(_PBS_LIVE_JOB.findall(run_command(command)))
        raise BnoError(f"_fw_q_type is {self.queue_type}; bno supports SLURM and PBS.")

    def validate_script(self, script: Path) -> None:
        """Raise if it would be rejected. PBS has no trial submission, so check its queue name."""
        if self.queue_type == "SLURM":
            run_command([self._commands["submit_cmd"], "--test-only", str(script)])
        else:
            queue = self.adapter.get("queue")
            run_command([self._commands["status_cmd"], "-Q", *([queue] if queue else [])])

    def list_nodes(self) -> set[str] | None:
        if self.queue_type != "SLURM":
            return None
        command = ["sinfo", "--Node", "--noheader", "--format=%N"]
        if partition := self.adapter.get("queue"):
            command.append(f"--partition={partition}")
        return set(run_command(command).split())

    def parse_walltime_hours(self, walltime: str | int) -> float:
        """Slurm reads a bare number as minutes, and PBS as seconds."""
        match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(walltime).strip())
        if not match or (match[1] and self.queue_type == "PBS"):
            raise BnoError(f"walltime is {walltime!r}; {self.queue_type} needs HH:MM:SS.")
        fields = [int(field) for field in match[2].split(":")]
        if match[1]:
            fields += [0] * (3 - len(fields))
        elif len(fields) == 1 and self.queue_type == "SLURM":
            fields.append(0)
        seconds = sum(field * 60**power for power, field in enumerate(reversed(fields)))
        return 24 * int(match[1] or 0) + seconds / 3600


def run_command(command: Sequence[str]) -> str:
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BnoError(f"Cannot run `{command[0]}`: {error}.") from error
    if process.returncode:
        output = " ".join((process.stderr or process.stdout).split())
        raise BnoError(f"`{command[0]}` failed: {output}")
    return process.stdout


def describe_job_stderr(launch_directory: Path) -> str:
    stderr = " ".join(read_log_tail(path) for path in launch_directory.glob("*.error")).strip()
    return f"stderr in {launch_directory}: {stderr or 'empty'}"
