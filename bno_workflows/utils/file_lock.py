"""File locks. The kernel releases a lock when its holder exits, so none is ever stale."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def acquire_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[IO[str]]:
    """Hold the lock on `path`. With `wait=False`, raise BlockingIOError if it is unavailable."""
    with path.open("a+") as file:
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, operation if wait else operation | fcntl.LOCK_NB)
        yield file


def is_locked(path: Path) -> bool:
    try:
        with acquire_lock(path, wait=False):
            return False
    except BlockingIOError:
        return True
