"""`bno init`, `bno check`, the dry run, and an external MongoDB server."""

import json
import subprocess
from urllib.parse import quote

import pytest
from campaigns import EMT_SETTINGS, FAST_FW_CONFIG, read_verified_records, round_floats, update_yaml
from pymongo import MongoClient
from slurm import find_free_port

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.execution.scheduler import Scheduler
from bno_workflows.utils.conda_install import find_mongod

PASSWORD = "s3cr:t/@ 2027-01-02"
QSTAT_OUTPUT = """
server:
                                                            Req'd  Req'd   Elap
Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time
--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----
11.server       me       batch    bno          4100   1  32    --  24:00 R 00:10
12.server.long* me       batch    bno           --    1  32    --  24:00 Q   --
13.server       me       batch    bno          4200   1  32    --  24:00 C   --
"""
# Fake PBS commands that start each job immediately on this machine.
QSUB_SCRIPT = """cd "$(dirname "$1")"; bash "$1" > job.out 2> job.error < /dev/null &
echo $! >> {jobs}; echo $!.server"""
QSTAT_SCRIPT = """[ "$1" = -Q ] && {{ [ "$2" = batch ] || echo "Unknown queue" >&2; [ "$2" = batch ]; exit; }}
for id in $(cat {jobs}); do
  grep -qs . /proc/$id/cmdline && echo "$id.server $2 batch bno 1 1 1 -- 24:00 R 00:10"
done; true"""  # noqa: E501


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    """Yield the address and CA file of a mongod that requires TLS."""
    directory = tmp_path_factory.mktemp("server")
    port = find_free_port()
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out ca.pem"
    )
    subprocess.run(
        [*openssl_command.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=directory,
        check=True,
    )
    (directory / "server.pem").write_text(
        (directory / "key").read_text() + (directory / "ca.pem").read_text()
    )
    options = f"--dbpath . --bind_ip 127.0.0.1 --port {port} --nounixsocket --auth --logpath log"
    options += " --tlsMode requireTLS --tlsCertificateKeyFile server.pem --tlsCAFile ca.pem"
    command = [find_mongod(), *options.split(), "--tlsAllowConnectionsWithoutCertificates"]
    tls = {"tlsCAFile": str(directory / "ca.pem")}
    with subprocess.Popen(command, cwd=directory) as server:
        try:
            with MongoClient("127.0.0.1", port, **tls) as client:
                client.admin.command("createUser", "root", pwd="root", roles=["root"])
            with MongoClient(f"mongodb://root:root@127.0.0.1:{port}", **tls) as client:
                roles = [{"role": "readWrite", "db": "lab"}]
                client.admin.command("createUser", "ada", pwd=PASSWORD, roles=roles)
            yield f"127.0.0.1:{port}/lab?authSource=admin", directory / "ca.pem"
        finally:
            server.kill()


def get_failed_checks(campaign_directory):
    checks = bno.check_setup(
        bno.load_settings(campaign_directory / "campaign.yaml"), campaign_directory
    )
    return {check.subject: check.message for check in checks if not check.ok}


def test_campaign_runs_on_pbs_and_a_tls_server_without_exposing_the_password(
    tls_server, install_program, emt_campaign, campaign_directory, run_command
):
    jobs_file = campaign_directory.with_name("jobs")
    jobs_file.touch()
    install_program("qsub", QSUB_SCRIPT.format(jobs=jobs_file))
    install_program("qstat", QSTAT_SCRIPT.format(jobs=jobs_file))
    address, certificate = tls_server
    login = "--mongo-uri", f"mongodb://ada:{quote(PASSWORD, safe='')}@{address}"
    options = "--queue", "PBS", "--partition", "batch", "--tls-ca-file", certificate
    run_command("bno", "init", "--dir", campaign_directory, *login, *options)
    update_yaml(campaign_directory / "campaign.yaml", **EMT_SETTINGS)
    update_yaml(campaign_directory / "FW_config.yaml", **FAST_FW_CONFIG)
    # The server listens on loopback only.
    assert list(get_failed_checks(campaign_directory)) == ["database from the nodes"]
    run_command("bno", "submit", cwd=campaign_directory)
    watch = run_command("bno", "watch", "--queue", "-m", 2, cwd=campaign_directory)
    assert round_floats(read_verified_records(campaign_directory)) == emt_campaign.records
    output = watch.stdout + watch.stderr
    output += run_command("lpad", "get_fws", "-d", "all", cwd=campaign_directory).stdout
    assert "Cu2 search 1" in output
    assert "s3cr" not in output
    files_with_password = [
        p for p in campaign_directory.rglob("*") if p.is_file() and b"s3cr" in p.read_bytes()
    ]
    assert files_with_password == [campaign_directory / "my_launchpad.yaml"]
    assert files_with_password[0].stat().st_mode & 0o077 == 0
    assert not (campaign_directory / "mongodb").exists()


def test_check_reports_invalid_login_and_world_readable_file(tls_server, campaign_directory):
    address, certificate = tls_server
    for name, password in ("wrong", "s3cret"), ("open", quote(PASSWORD, safe="")):
        uri = f"mongodb://ada:{password}@{address}"
        bno.init_campaign(folder=campaign_directory / name, mongo_uri=uri, tls_ca_file=certificate)
    (campaign_directory / "open/my_launchpad.yaml").chmod(0o644)
    assert "chmod 600" in get_failed_checks(campaign_directory / "open")["database"]
    message = get_failed_checks(campaign_directory / "wrong")["database"]
    assert "Authentication failed" in message
    assert "s3cr" not in message


def test_scheduler_lists_active_user_jobs_and_distinguishes_failure_from_empty_queue(
    install_program, tmp_path
):
    for queue_type in "slurm", "pbs":
        bno.init_campaign(folder=tmp_path / queue_type, queue=queue_type)
    slurm, pbs = (
        Scheduler(tmp_path / queue_type / "my_qadapter.yaml") for queue_type in ("slurm", "pbs")
    )
    install_program("qstat", f"cat <<'END'{QSTAT_OUTPUT}END")
    assert pbs.poll_job_ids() == {"11", "12"}
    install_program("squeue", 'echo 1; case "$*" in *"-u "*) ;; *) echo 2;; esac')
    assert slurm.poll_job_ids() == {"1"}
    assert slurm.adapter.get_njobs_in_queue() == 1
    install_program("squeue", "echo Socket timed out >&2; exit 1")
    assert slurm.poll_job_ids() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "vsap"}, "must be one of"),
        ({"mongo_uri": "mongodb://ada:s3cr@host"}, "names no database"),
        ({"mongo_uri": "mongodb://ada:s3cr/lab"}, "must have the form"),
        ({"mongo_uri": "https://ada:s3cr@host/lab"}, "must have the form"),
        ({"partition": "debug"}, "needs --queue"),
        ({"queue": "slurm", "partition": "debug --exclusive"}, "space or special character"),
        ({"queue": "slurm", "walltime": "2 days"}, "hours:minutes:seconds"),
    ],
)
def test_init_rejects_invalid_options_before_writing(options, message, campaign_directory):
    with pytest.raises(bno.BnoError, match=message) as error:
        bno.init_campaign(folder=campaign_directory, **options)
    assert "s3cr" not in str(error.value)
    assert not campaign_directory.exists()


def test_init_rejects_existing_files_and_local_setup_passes_check(
    campaign_directory, run_command, get_cli_error
):
    run_command("bno", "init", "quick", "--dir", campaign_directory)
    assert "exists" in get_cli_error("init", "--dir", campaign_directory)
    assert "ok    database" in run_command("bno", "check", cwd=campaign_directory).stdout
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        assert launchpad.get_fw_ids() == launchpad.get_wf_ids() == []


def test_dry_run_estimates_each_preset_and_writes_no_files(run_command, tmp_path):
    hours = {}
    for preset, search_backend, dft_steps in (
        ("uspex-vasp", "USPEX and VASP", {"search", "relax", "elastic", "phonon"}),
        ("vasp", "the potential", {"relax", "elastic", "phonon"}),
        ("vasp-finalists", "the potential", set()),
    ):
        estimates = json.loads(
            run_command("bno", "submit", preset, "--dry-run", "--json", cwd=tmp_path).stdout
        )
        assert (estimates[0]["step"], estimates[0]["runs_on"], estimates[0]["first_round"]) == (
            "search",
            search_backend,
            2 * len(bno.Settings().space.get_initial_formulas()),
        )
        assert {w["step"] for w in estimates[:4] if w["category"] == "bno-dft"} == dft_steps
        assert estimates[-1]["runs_on"] == "VASP"
        hours[preset] = sum(estimate["core_hours"] for estimate in estimates)
    assert hours["uspex-vasp"] > 2 * hours["vasp"] > 4 * hours["vasp-finalists"]
    assert not list(tmp_path.iterdir())
