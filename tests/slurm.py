"""A real one-node Slurm on loopback, from Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

CONFIGURATION = """
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=2
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=3 State=UNKNOWN
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
PATH = f"{os.environ['PATH']}:/usr/sbin"


def get_skip_reason():
    if not all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged")):
        return "Slurm is not installed"
    # Slurm listens on the address of the host's name.
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        return "this host's name is not a loopback address"
    return None


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def read_command_output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def list_job_ids():
    return read_command_output("squeue", "--noheader", "--format=%i").split()


def wait_until(condition, timeout_s=60, interval_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(interval_s)
    return result


def cancel_all_jobs():
    read_command_output("scancel", "--user", getpass.getuser())
    wait_until(lambda: not list_job_ids())


@contextmanager
def start_slurm():
    """Run the Slurm daemons and set SLURM_CONF for the duration of the context."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)
        names = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser()}
        text = CONFIGURATION.format(
            directory=directory, ports=[find_free_port(), find_free_port()], **names
        )
        (directory / "slurm.conf").write_text(text)
        stack.enter_context(patch.dict(os.environ, SLURM_CONF=str(directory / "slurm.conf")))
        (directory / "key").write_bytes(os.urandom(128))
        (directory / "key").chmod(0o600)
        log = stack.enter_context((directory / "daemons.log").open("w"))

        def start_daemon(program, *arguments):
            command = [shutil.which(program, path=PATH), *arguments]
            process = subprocess.Popen(command, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        files = (f"--{name}-file={directory / name}" for name in ("key", "pid", "seed"))
        start_daemon(
            "munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *files
        )
        wait_until((directory / "munge.socket").exists)
        start_daemon("slurmctld", "-D", "-c")
        start_daemon("slurmd", "-D")
        wait_until(
            lambda: read_command_output("sinfo", "--noheader", "--format=%T").strip() == "idle"
        )
        stack.callback(cancel_all_jobs)
        yield
