"""Seeded fault injection on real Slurm and MongoDB. `--faults 120` selects the long campaign."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import pymongo
from campaigns import EMT_SETTINGS, FAST_FW_CONFIG, read_verified_records, round_floats, update_yaml
from conftest import PROGRAMS
from pymongo.errors import PyMongoError
from slurm import list_job_ids, read_command_output, wait_until

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.utils.file_lock import is_locked

LONG_SETTINGS = {
    "report": False,
    "space": {"min_atoms": 4, "max_atoms": 6, "grid_atoms": 4, "grid_step": 2},
    "search": {"structures": 12, "population": 4},
    "properties": {"phonons": "finalists", "phonon_cell_a": 5},
    "learning": {"trees": 10, "folds": 3, "per_round": 3, "max_rounds": 4, "patience": 4},
    "verify": {"calculator": {"vasp": {}}, "depth": "cheap", "most": 3},
}
STEPS = "search", "relax", "elastic", "phonon", "record", "learn", "score", "check"
WRITES_PER_ROUND = 8


class FaultInjector:
    """Each fault method returns whether it had a target."""

    def __init__(self, campaign_directory, launchpad, rng):
        self.directory = campaign_directory
        self.launchpad = launchpad
        self.rng = rng
        self.fault_counts = Counter()
        self.start_watch()

    def start_watch(self):
        with (self.directory / "watch.log").open("a") as log:
            command = [PROGRAMS / "bno", "watch", "--queue", "-m", "2"]
            self.watch_process = subprocess.Popen(
                command, cwd=self.directory, stdout=log, stderr=log
            )

    def has_watch_exited(self):
        status = self.watch_process.poll()
        assert not status, (self.directory / "watch.log").read_text()[-3000:]
        return status == 0

    def find_fireworks(self, **query):
        with suppress(PyMongoError), pymongo.timeout(2):
            return list(self.launchpad.fireworks.find(query, ["fw_id", "name"]))
        return []

    def kill_worker(self):
        for pid in self._select_job()[1]:
            with suppress(OSError):
                if "rlaunch" in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(int(pid), signal.SIGKILL)
                    return True
        return False

    def cancel_job(self):
        if job_id := self._select_job()[0]:
            read_command_output("scancel", job_id)
        return bool(job_id)

    def _select_job(self):
        """Return the id and process ids of a random queue job, while fireworks are active."""
        if not self.find_fireworks(state={"$in": ["RUNNING", "RESERVED"]}):
            return None, []
        job_ids = list_job_ids()
        if not job_ids:
            return None, []
        job_id = self.rng.choice(job_ids)
        rows = read_command_output("scontrol", "listpids", job_id).splitlines()[1:]
        return job_id, [row.split()[0] for row in rows]

    def kill_watch(self):
        self.watch_process.kill()
        self.watch_process.wait()
        self.start_watch()
        return True

    def stop_database(self, signal_number=signal.SIGTERM):
        """Signal mongod, which `bno watch` must restart."""
        lock_file = self.directory / "mongodb/alive.lock"
        if pid := is_locked(lock_file) and lock_file.read_text():
            os.kill(int(pid), signal_number)
        return bool(pid)

    def kill_database(self):
        return self.stop_database(signal.SIGKILL)

    def rerun_firework(self):
        """Rerun a completed or running firework of the step with the lowest rerun count."""
        fireworks = self.find_fireworks(state={"$in": ["COMPLETED", "RUNNING"]})
        fireworks_by_step = {
            step: [fw for fw in fireworks if f" {step}" in fw["name"]] for step in STEPS
        }
        if not fireworks:
            return False
        step = min(
            filter(fireworks_by_step.get, STEPS),
            key=lambda step: self.fault_counts[f"rerun {step}"],
        )
        fw_id = self.rng.choice(fireworks_by_step[step][-3:])["fw_id"]
        command = [PROGRAMS / "lpad", "rerun_fws", "-i", str(fw_id)]
        subprocess.run(command, cwd=self.directory, capture_output=True, check=False)
        self.fault_counts[f"rerun {step}"] += 1
        return True

    def inject_faults(self, fault_count, firework_count):
        """Inject `fault_count` faults, evenly spaced by the number of completed fireworks."""
        faults = [
            self.kill_worker,
            self.cancel_job,
            self.kill_watch,
            self.rerun_firework,
            self.rerun_firework,
        ]
        faults += [self.stop_database, self.kill_database]
        self.rng.shuffle(faults)
        for index, fault in zip(range(fault_count), cycle(faults)):
            threshold = (index + 1) * firework_count // (fault_count + 1)
            wait_until(
                lambda threshold=threshold: (
                    self.has_watch_exited()
                    or len(self.find_fireworks(state="COMPLETED")) >= threshold
                ),
                300,
            )
            time.sleep(self.rng.uniform(0, 0.5))
            while self.has_watch_exited() or not fault():
                if self.has_watch_exited():  # a rerun creates a new target
                    self.start_watch()
                    wait_until(self.rerun_firework)
                time.sleep(0.05)
            if fault != self.rerun_firework:
                self.fault_counts[fault.__name__] += 1
        wait_until(self.has_watch_exited, 600)
        self.start_watch()
        wait_until(self.rerun_firework)  # check fireworks exist only after the last round


def test_campaign_survives_every_fault_type(
    slurm, campaign_directory, run_command, request, monkeypatch
):
    fault_count = request.config.getoption("--faults")
    rng = random.Random(request.config.getoption("--fault-seed"))
    is_long = fault_count > 30
    if is_long:
        env = request.getfixturevalue("fake_programs")
        changes = LONG_SETTINGS
        reference_directory = campaign_directory.with_name("reference")
        bno.init_campaign(folder=reference_directory, env=env)
        bno.run_campaign(bno.Settings().updated(changes), reference_directory, workers=2)
        expected = round_floats(read_verified_records(reference_directory))
    else:
        env = {}
        changes = EMT_SETTINGS
        expected = request.getfixturevalue("emt_campaign").records
    bno.init_campaign(folder=campaign_directory, queue="slurm", cores=1, env=env)
    update_yaml(campaign_directory / "campaign.yaml", **changes)
    update_yaml(campaign_directory / "FW_config.yaml", **FAST_FW_CONFIG)

    trigger_directory = campaign_directory.with_name("triggers")
    trigger_directory.mkdir()
    for round_number in range(1, len(expected["decisions"]) + 1):
        write_numbers = range(1, WRITES_PER_ROUND + 1)
        if not is_long or round_number > 1:
            write_numbers = rng.sample(write_numbers, 3 if is_long else 1)
        for write_number in write_numbers:
            (trigger_directory / f"{round_number}-{write_number}").touch()
    trigger_count = len(list(trigger_directory.iterdir()))
    monkeypatch.setenv("FAULT_TRIGGER_DIRECTORY", str(trigger_directory))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "fault_injection"))
    while status := subprocess.run([PROGRAMS / "bno", "submit"], cwd=campaign_directory).returncode:
        assert status == -signal.SIGKILL

    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        injector = FaultInjector(campaign_directory, launchpad, rng)
        try:
            injector.inject_faults(fault_count, len(expected["fireworks"]))
            wait_until(injector.has_watch_exited, 600)
        finally:
            injector.watch_process.kill()
    # The last fault may have been injected while `bno watch` was exiting.
    run_command("bno", "watch", "--queue", cwd=campaign_directory)
    unused_count = len(list(trigger_directory.iterdir()))
    injector.fault_counts["kill during submit_round"] = trigger_count - unused_count
    print(injector.fault_counts.total(), "faults:", dict(+injector.fault_counts))
    assert round_floats(read_verified_records(campaign_directory)) == expected
    assert injector.fault_counts.total() > fault_count
    assert not is_long or all(injector.fault_counts[f"rerun {step}"] for step in STEPS)
