"""Run a new campaign and report its time, memory and fraction of time outside force calls.

python benchmarks/campaign.py PRESET DIRECTORY [WORKERS]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

from bno_workflows import read_status
from bno_workflows.utils.resources import get_core_count


def main(preset, directory, worker_count=None):
    worker_count = int(worker_count or get_core_count())
    if Path(directory).exists():
        sys.exit(f"{directory} exists, and resuming it would understate the time.")
    started_s = time.perf_counter()
    command = ["run", preset, "--dir", directory, "--workers", str(worker_count)]
    subprocess.run([sys.executable, "-m", "bno_workflows", *command], check=True)
    elapsed_s = time.perf_counter() - started_s
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    status = read_status(directory)
    overhead_fraction = 1 - status.force_seconds / (elapsed_s * worker_count)
    print(
        f"{sum(r.done for r in status.rounds)} compositions in {elapsed_s:.0f} s with "
        f"{worker_count} worker(s); {overhead_fraction:.0%} of their time outside force calls; "
        f"largest process {peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
