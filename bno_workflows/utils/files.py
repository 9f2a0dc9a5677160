"""The cache directory, disk checks, log tails and atomic writes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from bno_workflows.errors import BnoError

LOG_TAIL_BYTES = 65_536
MAX_LOG_TAIL_LENGTH = 500


def get_cache_directory() -> Path:
    """Return the directory for installed programs and compiled code."""
    return Path(os.environ.get("BNO_CACHE_DIR") or user_cache_path("bno-workflows")).absolute()


def check_free_space(directory: Path, required_mb: int) -> None:
    free_mb = shutil.disk_usage(_find_existing_ancestor(directory)).free // 10**6
    if free_mb < required_mb:
        raise BnoError(
            f"The disk of {directory} is too full: {free_mb} MB free, {required_mb} MB required."
        )


def check_writable(directory: Path) -> None:
    existing_directory = _find_existing_ancestor(directory)
    if not os.access(existing_directory, os.W_OK):
        raise BnoError(
            f"{existing_directory} is read-only for this user, and MongoDB writes there even to "
            "read a campaign. Use a writable directory, such as a copy made with `cp -r` and "
            "`chmod -R u+w`."
        )


def _find_existing_ancestor(path: Path) -> Path:
    return next(ancestor for ancestor in (path, *path.absolute().parents) if ancestor.exists())


def read_log_tail(log_file: Path, line_count: int = 3) -> str:
    """Return the last non-empty lines of `log_file` as one line, or "" if it does not exist."""
    if not log_file.exists():
        return ""
    with log_file.open("rb") as file:
        file.seek(max(0, log_file.stat().st_size - LOG_TAIL_BYTES))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    return " ".join(" ".join(lines[-line_count:]).split())[-MAX_LOG_TAIL_LENGTH:]


@contextmanager
def create_atomic_path(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on exit, so that a kill leaves no partial file.

    With `sync`, a power failure leaves none either. Omit it for files that every run rewrites.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if sync:
            with temporary_path.open("rb") as file:
                os.fsync(file)
        temporary_path.replace(path)


def write_atomically(
    path: Path, content: bytes, *, private: bool = False, sync: bool = True
) -> None:
    with create_atomic_path(path, sync=sync) as temporary_path:
        temporary_path.touch(0o600 if private else 0o666)
        temporary_path.write_bytes(content)
