"""CPU cores and thread limits."""

import os
from collections.abc import Sequence

from threadpoolctl import threadpool_limits

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "PJRT_NPROC")
# The leading zero distinguishes this limit from a user's "1". Queue jobs inherit the variables,
# and their scripts may then set the same ones.
_ONE_THREAD = "01"


def get_core_count() -> int:
    return os.process_cpu_count() or 1


def limit_thread_count() -> None:
    """Use one thread unless the user has set a count: threads only compete with other workers."""
    # Libraries that are already loaded do not read the variables again.
    for name, api in ("OPENBLAS_NUM_THREADS", "blas"), ("OMP_NUM_THREADS", "openmp"):
        if name not in os.environ:
            threadpool_limits(1, api)
    for name in _THREAD_VARIABLES:
        os.environ.setdefault(name, _ONE_THREAD)
    # Otherwise the first worker takes most of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def remove_thread_limits(command: Sequence[str]) -> list[str]:
    """Wrap an external command so that it does not inherit the limits of `limit_thread_count`."""
    options = [f"-u{name}" for name in _THREAD_VARIABLES if os.environ.get(name) == _ONE_THREAD]
    return ["env", *options, *command]
