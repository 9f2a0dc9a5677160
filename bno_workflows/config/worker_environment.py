"""Machine-specific commands and directories, which are not part of a campaign's settings."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from bno_workflows.errors import SetupError
from bno_workflows.utils.files import get_cache_directory

_MPI_LAUNCHERS = {"aprun", "ibrun", "jsrun", "mpiexec", "mpirun", "srun"}
_SHELL_OPERATORS = {">", ">>", "|", "&&", "&", ";", "2>&1"}


class WorkerEnvironment(BaseModel):
    """Each field is a key of a worker's `env`, or else a variable: `vasp_cmd` is BNO_VASP_CMD."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    vasp_cmd: str | None = None
    gamma_vasp_cmd: str | None = None
    vasp_parallel: str | None = None
    potcar_dir: str | None = None
    uspex_cmd: str | None = None
    uspex_silence_hours: PositiveFloat = 2.0  # a running search may write nothing for 20 minutes
    work_dir: str | None = None
    scratch_dir: str | None = None
    cores: PositiveFloat | None = None

    @classmethod
    def from_worker(cls, env: Mapping[str, object] | None = None) -> Self:
        """Merge a worker's `env` over the BNO_* variables, ignoring keys of other programs."""
        values = {
            key: os.path.expandvars(str(value))
            for key in cls.model_fields
            if (value := (env or {}).get(key) or os.environ.get(f"BNO_{key.upper()}"))
        }
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            raise SetupError(f"{key} is `{values[key]}`, which is not a number above 0.") from None

    @property
    def work_directory(self) -> Path:
        """Where external programs run. It must be shared by all nodes, so that work can resume."""
        return Path(self.work_dir or get_cache_directory() / "work").expanduser().absolute()

    def create_scratch_directory(self) -> Path | None:
        """Create and return `scratch_dir`, if it is set."""
        if not self.scratch_dir:
            return None
        directory = Path(self.scratch_dir).expanduser().resolve()
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"scratch_dir {directory} cannot be created: {error}") from error
        return directory

    def get_command(self, key: Literal["vasp_cmd", "gamma_vasp_cmd", "uspex_cmd"]) -> list[str]:
        """Return the command's argv, after checking that its executable exists on this host."""
        hint = f"Set {key} under `env` in my_fworker.yaml, or set BNO_{key.upper()}."
        try:
            argv = [os.path.expanduser(token) for token in shlex.split(getattr(self, key) or "")]
        except ValueError as error:
            raise SetupError(f"{key} cannot be parsed: {error}. {hint}") from error
        if not argv:
            raise SetupError(f"{key} is not set. {hint}")
        if operators := _SHELL_OPERATORS.intersection(argv):
            raise SetupError(f"{key} has `{min(operators)}`, but no shell runs it. {hint}")
        if missing := _find_missing_executable(argv):
            raise SetupError(f"{key} names `{missing}`, which is not a program here. {hint}")
        return argv

    def get_core_count(self) -> float:
        """Return `cores`, else the allocation of the enclosing queue job, else 1."""
        if self.cores:
            return self.cores
        if node_file := os.environ.get("PBS_NODEFILE"):
            return len(Path(node_file).read_text().split())
        task_count = int(os.environ.get("SLURM_NTASKS", 1))
        return task_count * int(os.environ.get("SLURM_CPUS_PER_TASK", 1))


def _find_missing_executable(argv: list[str]) -> str | None:
    if not shutil.which(argv[0]):
        return argv[0]
    if Path(argv[0]).name not in _MPI_LAUNCHERS or argv[-1].startswith("-"):
        return None
    # The launcher may start a wrapper or a container, in which the last argument is resolved.
    if any(shutil.which(token) or token.startswith("--container") for token in argv[1:]):
        return None
    return argv[-1]
