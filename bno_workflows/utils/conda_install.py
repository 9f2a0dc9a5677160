"""Find mongod and GPAW, or install their conda-forge builds into the user's cache."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from bno_workflows.errors import BnoError
from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.files import check_free_space, get_cache_directory

MONGODB_SERIES = "8.0"  # a server cannot open the files of a later series
GPAW_SERIES = "25.7"  # conda-forge's later builds lack the library that the mBJ gap needs
INSTALL_SPACE_MB = 2000
COMPLETION_MARKER = "installation-complete"

_logger = logging.getLogger(__name__)


def find_mongod() -> Path:
    if program := shutil.which("mongod"):
        version = subprocess.run(
            [program, "--version"], capture_output=True, text=True, check=False
        )
        if f"v{MONGODB_SERIES}." in version.stdout:
            return Path(program).absolute()
    specifications = [f"mongodb {MONGODB_SERIES}.*"]
    hint = "put that version on PATH"
    return _install_if_missing(f"mongodb-{MONGODB_SERIES}", "bin/mongod", specifications, hint)


def find_gpaw_python() -> Path:
    if name := os.environ.get("BNO_GPAW_PYTHON"):
        program = shutil.which(name)
        if program is None:
            raise BnoError(f"BNO_GPAW_PYTHON names {name}, which is not a program.")
        return Path(program)
    specifications = ["python 3.12.*", f"gpaw =={GPAW_SERIES}.0 *nompi*"]
    hint = "set BNO_GPAW_PYTHON to a Python that has that version"
    return _install_if_missing(f"gpaw-{GPAW_SERIES}", "bin/python", specifications, hint)


def _install_if_missing(
    name: str, relative_path: str, specifications: list[str], hint: str
) -> Path:
    """Return the program at `relative_path` in the conda environment `name`."""
    prefix = get_cache_directory() / name
    program = prefix / relative_path
    required_files = [program, prefix / COMPLETION_MARKER]
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(prefix.parent / f"{name}.lock") as lock:
        if all(path.exists() for path in required_files):
            return program
        check_free_space(prefix, INSTALL_SPACE_MB)
        _logger.info("Installing %s from conda-forge into %s (once).", name, prefix)
        shutil.rmtree(prefix, ignore_errors=True)  # an interrupted or damaged installation
        # A subprocess, since the caller may be a notebook with a running event loop.
        command = [sys.executable, "-P", "-m", __name__, str(prefix), *specifications]
        # It inherits the lock, so that the next run waits for it if this process is killed.
        installer = subprocess.run(
            command, capture_output=True, text=True, check=False, pass_fds=[lock.fileno()]
        )
        if not all(path.exists() for path in required_files):
            cause = installer.stderr.strip().rpartition("\n")[2]
            raise BnoError(
                f"Could not install {name} from conda-forge ({cause}). "
                f"Check the network, or {hint}."
            )
    return program


async def _install_packages(prefix: Path, specifications: list[str]) -> None:
    from rattler import Gateway, VirtualPackage, install, solve  # slow to import, and used once

    download_directory = prefix.parent / "conda"
    records = await solve(
        ["conda-forge"],
        specifications,
        gateway=Gateway(cache_dir=download_directory / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=download_directory / "packages", show_progress=False)
    (prefix / COMPLETION_MARKER).touch()


if __name__ == "__main__":
    asyncio.run(_install_packages(Path(sys.argv[1]), sys.argv[2:]))
