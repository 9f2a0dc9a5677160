"""Measure the overhead per firework in a small and a large round.

    python benchmarks/overhead.py DIRECTORY [--compositions 100 10000] [--workers 1]

Workflows, heartbeat, record step and recovery are real. Search and property tasks only log their
firework id, which also detects duplicate runs.
"""

import argparse
import multiprocessing
import os
import time
from collections import Counter
from pathlib import Path

from fireworks import FWAction, fw_config
from fireworks.core.rocket_launcher import launch_rocket

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.execution.recovery import Recovery
from bno_workflows.workflows import builders, tasks
from bno_workflows.workflows.rounds import submit_round

SETTINGS = bno.Settings().updated({"space": {"elements": ["B", "C", "N", "O"], "max_atoms": 30}})


def run_worker(path: Path, launch_count: int) -> None:
    def log_run(task: tasks.CampaignTask, *_: object) -> FWAction:
        with (path / "ran").open("a") as log:
            print(task.fw_id, file=log)
        return FWAction()

    for task in (
        tasks.SearchTask,
        tasks.RelaxTask,
        tasks.ElasticTask,
        tasks.PhononTask,
        tasks.LearnTask,
        tasks.ScoreTask,
    ):
        task.run_step = log_run
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    fw_config.PRINT_FW_JSON = False
    os.chdir(path)
    campaign_directory = CampaignDirectory(path)
    launchpad, worker = campaign_directory.connect_launchpad(), campaign_directory.load_worker()
    launch_rocket(launchpad, worker, strm_lvl="ERROR")  # warm-up: loads the modules
    started_s = time.perf_counter()
    for _ in range(launch_count):
        launch_rocket(launchpad, worker, strm_lvl="ERROR")
    with (path / "seconds").open("a") as log:
        print(time.perf_counter() - started_s, file=log)


def measure_overhead(
    path: Path, composition_count: int, worker_count: int, firework_count: int
) -> dict[str, float]:
    with open_campaign(path, SETTINGS) as campaign:
        launchpad, store = campaign.launchpad, campaign.store
        started_s = time.perf_counter()
        submit_round(launchpad, store, 1, SETTINGS.space.get_allowed_formulas()[:composition_count])
        insertion_s = time.perf_counter() - started_s
        recovery = Recovery(campaign)
        spawn = multiprocessing.get_context("spawn")
        processes = [
            spawn.Process(target=run_worker, args=(path, firework_count // worker_count))
            for _ in range(worker_count)
        ]
        for process in processes:
            process.start()
        while any(process.is_alive() for process in processes):
            recovery.run_pass()
            time.sleep(1)
        completed_count = launchpad.fireworks.count_documents({"state": "COMPLETED"})
        launch_count = launchpad.launches.count_documents({})
    runs = Counter((path / "ran").read_text().split())
    return {
        "fireworks done": completed_count,
        "run twice": max(runs.total() - len(runs), launch_count - completed_count),
        "ms to run one": 1e3
        * max(map(float, (path / "seconds").read_text().split()))
        / completed_count,
        "ms to add one": 1e3
        * insertion_s
        / (composition_count * builders.count_composition_fireworks(SETTINGS)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--compositions", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--fireworks", type=int, default=800)
    options = parser.parse_args()
    for count in options.compositions:
        metrics = measure_overhead(
            options.directory.resolve() / str(count), count, options.workers, options.fireworks
        )
        print(count, "compositions:", ", ".join(f"{v:.4g} {name}" for name, v in metrics.items()))
