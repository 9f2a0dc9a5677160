"""Large rounds and many workers. Times are measured in benchmarks/overhead.py."""

from pathlib import Path

from fireworks import FWAction, FWorker

import bno_workflows as bno
from bno_workflows.campaign.session import open_campaign
from bno_workflows.execution.recovery import Recovery
from bno_workflows.workflows.rounds import submit_learning_if_ready, submit_round

OVERHEAD_SCRIPT = Path(__file__).parents[1] / "benchmarks/overhead.py"


def test_sixteen_workers_never_run_a_task_twice(run_command, tmp_path):
    options = "--compositions", 40, "--workers", 16, "--fireworks", 160
    assert (
        "176 fireworks done, 0 run twice"
        in run_command("python", OVERHEAD_SCRIPT, tmp_path, *options).stdout
    )


def test_documents_read_per_firework_do_not_grow_with_round_size(tmp_path):
    space = {"elements": ["B", "C", "N", "O"], "max_atoms": 30}
    settings = bno.Settings().updated({"space": space, "search": {"repeats": 1}})
    formulas = settings.space.get_allowed_formulas()
    read_counts = []
    for round_size in 100, 10_000:
        with open_campaign(tmp_path / str(round_size), settings) as campaign:
            launchpad, store = campaign.launchpad, campaign.store
            submit_round(launchpad, store, 1, formulas[:round_size])
            assert launchpad.workflows.count_documents({}) == round_size

            def count_documents_read(launchpad=launchpad):
                counters = launchpad.db.command("serverStatus")["metrics"]["queryExecutor"]
                return counters["scannedObjects"] + counters["scanned"]

            initial_count = count_documents_read()
            recovery = Recovery(campaign)
            for _ in range(20):
                _, launch_id = launchpad.checkout_fw(FWorker(category="bno-light"), str(tmp_path))
                launchpad.complete_launch(launch_id, FWAction())
                assert not (submit_learning_if_ready(launchpad, store, 1) or recovery.run_pass())
            read_counts.append(count_documents_read() - initial_count)
    assert read_counts[1] < 1.5 * read_counts[0]
