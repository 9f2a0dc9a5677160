"""The private MongoDB server of a campaign directory."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import chdir, contextmanager

import psutil
import pymongo
import pytest
from fireworks import Firework, LaunchPad, ScriptTask
from pymongo import MongoClient
from pymongo.errors import OperationFailure, ServerSelectionTimeoutError
from slurm import wait_until

import bno_workflows as bno
from bno_workflows import BnoError
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.fireworks_config import read_document, write_document
from bno_workflows.store import embedded_server, mongod
from bno_workflows.utils import conda_install
from bno_workflows.utils.file_lock import acquire_lock, is_locked
from bno_workflows.utils.files import write_atomically

LAUNCHPAD_0_4_0 = """# Written by bno whenever it starts this folder's database.
host: "127.0.0.1"
name: "fireworks"
authsource: "admin"
username: "bno"
password: "{password}"
port: {port}
mongoclient_kwargs: {{"journal": true}}
"""


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    """A stopped campaign directory whose LaunchPad has one Firework."""
    directory = CampaignDirectory(tmp_path_factory.mktemp("template"))
    with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
        launchpad.fw_id_assigner.insert_one({"next_fw_id": 1, "next_launch_id": 1})
        launchpad.add_wf(Firework(ScriptTask.from_str("true"), {"_category": "bno-light"}))
        launchpad.db.bno_campaigns.insert_one({"campaign": "original"})
        directory.write_campaign_name("original")
    return directory.path


@pytest.fixture
def directory(template_path, tmp_path):
    """A copy of the template, at a path that is too long for a Unix socket."""
    yield copy_directory(template_path, tmp_path / f"a campaign {'x' * 110}")
    for path in tmp_path.glob("*/mongodb"):
        bno.stop_database(path.parent)


def copy_directory(source, destination):
    subprocess.run(["cp", "-r", source, destination], check=True)
    return CampaignDirectory(destination)


def get_pid(directory):
    return int(wait_until((directory.server.directory / "alive.lock").read_text))


def is_running(directory):
    return is_locked(directory.server.directory / "alive.lock")


def kill_server(directory):
    os.kill(get_pid(directory), signal.SIGKILL)
    wait_until(lambda: not is_running(directory))


def count_fireworks(directory):
    with CampaignDirectory(directory.path).open_launchpad() as launchpad:
        return launchpad.fireworks.count_documents({})


@contextmanager
def open_standard_launchpad(working_directory, launchpad_file="my_launchpad.yaml"):
    """Connect as `lpad`, `rlaunch` and `qlaunch` do."""
    with chdir(working_directory):
        launchpad = LaunchPad.from_file(str(launchpad_file))
        with launchpad.connection:
            yield launchpad


def assert_unreachable(working_directory, launchpad_file="my_launchpad.yaml"):
    with (
        open_standard_launchpad(working_directory, launchpad_file) as launchpad,
        pymongo.timeout(0.3),
        pytest.raises(ServerSelectionTimeoutError),
    ):
        launchpad.fireworks.delete_many({})


def assert_login_rejected(port, password):
    with (
        MongoClient("127.0.0.1", port, username="bno", password=password) as client,
        pytest.raises(OperationFailure, match="Authentication failed"),
    ):
        client.fireworks.fireworks.find_one()


def test_server_is_local_authenticated_and_small(directory):
    with directory.open_launchpad() as launchpad:
        for path in directory.launchpad_file, directory.server.directory:
            assert path.stat().st_mode & 0o077 == 0
        process = psutil.Process(get_pid(directory))
        assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
        assert launchpad.password not in " ".join(process.cmdline())
        with MongoClient("127.0.0.1", launchpad.port) as client, pytest.raises(OperationFailure):
            client.fireworks.fireworks.find_one()
        files = (path for path in directory.path.rglob("*") if path.is_file())
        assert sum(path.stat().st_size for path in files) < 25e6
        launchpad.db.large.insert_one({"content": bytes(15_000_000)})  # exceeds the oplog's size
    assert not is_running(directory)


def test_copy_of_running_campaign_is_independent(directory, tmp_path):
    with directory.open_launchpad() as original:
        directory.keep_database_running()
        copy = copy_directory(directory.path, tmp_path / "copy")
        assert_unreachable(copy.path)
        assert_unreachable(tmp_path, copy.launchpad_file)
        with pytest.raises(BnoError, match="bno database start"):
            copy.connect_launchpad()
        assert bno.stop_database(copy.path)

        with copy.open_launchpad(), open_standard_launchpad(copy.path) as launchpad:
            assert launchpad.fireworks.delete_many({}).deleted_count == 1
            assert_login_rejected(launchpad.port, original.password)
        assert not is_running(copy)
        assert original.fireworks.count_documents({}) == 1


def test_launchpad_file_of_stopped_copy_is_invalid_inside_the_original(directory, tmp_path):
    assert count_fireworks(directory) == 1
    copy = copy_directory(directory.path, tmp_path / "copy")
    with directory.open_launchpad():
        assert_unreachable(directory.path, copy.launchpad_file)


def test_standard_client_reconnects_after_chdir_and_kill_loses_no_write(directory, tmp_path):
    launch_directory = directory.path / "block/launcher"
    launch_directory.mkdir(parents=True)
    with (
        directory.open_launchpad(),
        open_standard_launchpad(launch_directory, directory.launchpad_file) as launchpad,
    ):
        for index in range(50):
            launchpad.db.numbers.insert_one({"index": index})
        os.chdir(tmp_path)
        kill_server(directory)
        assert directory.server.restart_if_stopped()
        assert launchpad.db.numbers.count_documents({}) == 50


def test_running_server_survives_a_rename(directory, tmp_path):
    with directory.open_launchpad():
        directory.keep_database_running()
        pid = get_pid(directory)
    moved = CampaignDirectory(directory.path.rename(tmp_path / "moved"))
    with moved.open_launchpad(), open_standard_launchpad(moved.path) as launchpad:
        launchpad.db.created_after_rename.insert_one({})
        assert get_pid(moved) == pid
    assert bno.stop_database(moved.path)
    with moved.open_launchpad() as launchpad:
        assert launchpad.db.created_after_rename.count_documents({}) == 1
    assert not directory.path.exists()


def test_running_server_of_release_0_4_0_gets_a_new_login(tmp_path):
    login = {"username": "bno", "password": "0123abcd", "port": mongod.find_free_port(0)}
    (tmp_path / "mongodb/data").mkdir(parents=True)
    (tmp_path / "mongodb/login.json").write_text(json.dumps(login))
    (tmp_path / "my_launchpad.yaml").write_text(LAUNCHPAD_0_4_0.format(**login))
    command = [conda_install.find_mongod(), "--dbpath", tmp_path / "mongodb/data", "--auth"]
    command += ["--bind_ip", "127.0.0.1", "--port", str(login["port"]), "--nounixsocket"]
    with acquire_lock(tmp_path / "mongodb/alive.lock") as lock:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, pass_fds=[lock.fileno()])
        lock.write(str(process.pid))
    try:
        with MongoClient("127.0.0.1", login["port"]) as client:
            client.admin.command("createUser", "bno", pwd=login["password"], roles=["root"])
        with MongoClient("127.0.0.1", **login) as client:
            client.fireworks.fireworks.insert_one({"fw_id": 1})
        directory = CampaignDirectory(tmp_path)
        with (
            acquire_lock(tmp_path / "mongodb/users.lock", shared=True),
            pytest.raises(BnoError, match="earlier release"),
        ):
            count_fireworks(directory)
        with directory.open_launchpad() as launchpad:
            assert process.wait(10) == 0
            assert launchpad.fireworks.count_documents({}) == 1
            assert_login_rejected(launchpad.port, login["password"])
    finally:
        process.kill()


@pytest.mark.parametrize("has_location_file", [True, False])
def test_absolute_paths_follow_a_copy_and_a_move(has_location_file, tmp_path):
    original = CampaignDirectory(tmp_path / "original")
    bno.init_campaign(folder=original.path, queue="slurm")
    document = read_document(original.queue_file)
    document["rocket_launch"] = f"nice {document['rocket_launch']} --offline"
    write_document(original.queue_file, document)
    if not has_location_file:
        shutil.rmtree(original.runtime)
    names = "my_fworker.yaml", "my_qadapter.yaml", "light_qadapter.yaml"
    original_texts = {name: (original.path / name).read_text() for name in names}
    copy = copy_directory(original.path, tmp_path / "original-2")
    moved = CampaignDirectory(original.path.rename(tmp_path / "moved"))
    for directory in copy, moved:
        with directory.acquire_run_lock():
            for name, text in original_texts.items():
                expected = text.replace(str(original.path), str(directory.path))
                assert expected != text
                assert (directory.path / name).read_text().split() == expected.split()


def test_work_directory_outside_the_campaign_is_kept(tmp_path):
    bno.init_campaign(folder=tmp_path / "a", env={"work_dir": str(tmp_path / "ab/work")})
    moved = CampaignDirectory((tmp_path / "a").rename(tmp_path / "b"))
    with moved.acquire_run_lock():
        assert moved.load_worker().env["work_dir"] == str(tmp_path / "ab/work")


def test_error_on_a_second_host_names_the_server_host(directory, tmp_path, monkeypatch):
    host = socket.gethostname()
    with directory.open_launchpad():
        monkeypatch.setattr(socket, "gethostname", lambda: "second-node")
        with pytest.raises(BnoError, match=f"running on host {host}, and this is second-node"):
            count_fireworks(directory)
        with pytest.raises(BnoError, match=f"running on host {host}"):
            bno.stop_database(directory.path)
        # To the second host, a crash looks like a flock that is not shared.
        kill_server(directory)
        with pytest.raises(BnoError, match=r"has crashed .* delete .*mongodb/host\.json"):
            count_fireworks(directory)
        assert count_fireworks(copy_directory(directory.path, tmp_path / "copy")) == 1
        (directory.server.directory / "host.json").unlink()
        assert count_fireworks(directory) == 1


def test_stop_does_not_signal_another_process_with_the_stored_pid(directory, monkeypatch):
    monkeypatch.setattr(embedded_server, "PID_TIMEOUT_S", 0.1)
    with subprocess.Popen(["sleep", "60"]) as process:
        try:
            (directory.server.directory / "alive.lock").write_text(str(process.pid))
            assert bno.stop_database(directory.path)
            with (
                acquire_lock(directory.server.directory / "alive.lock"),
                pytest.raises(BnoError, match="running on another host"),
            ):
                bno.stop_database(directory.path)
            assert process.poll() is None
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_server_that_is_stopped_during_startup_is_restarted(signal_number, tmp_path, monkeypatch):
    directory = CampaignDirectory(tmp_path)
    launch_server = directory.server._launch_mongod
    stopped_pids = []

    def launch_and_stop_once(*arguments):
        launch_server(*arguments)
        if not stopped_pids:
            stopped_pids.append(get_pid(directory))
            os.kill(stopped_pids[0], signal_number)

    monkeypatch.setattr(directory.server, "_launch_mongod", launch_and_stop_once)
    with directory.open_launchpad() as launchpad:
        assert launchpad.db.command("ping")["ok"]
        assert get_pid(directory) != stopped_pids[0]


def test_server_starts_without_socket_support(directory, monkeypatch, caplog):
    monkeypatch.setattr(embedded_server.secrets, "token_hex", lambda _: "unbindable/socket")
    assert count_fireworks(directory) == 1
    assert "does not support Unix sockets" in caplog.text


def test_server_starts_with_restartable_sequences_disabled(directory, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0:glibc.malloc.check=0")
    with directory.open_launchpad():
        assert "rseq" not in psutil.Process(get_pid(directory)).environ()["GLIBC_TUNABLES"]


def test_lost_login_is_replaced(directory):
    login_file = directory.server.directory / "login.json"
    login_file.write_text("")
    with CampaignDirectory(directory.path).open_launchpad():
        directory.keep_database_running()
    login_file.unlink()
    assert count_fireworks(directory) == 1


def test_campaign_name_is_restored_after_runtime_is_deleted(directory):
    shutil.rmtree(directory.runtime)
    assert directory.campaign_name == "original"


def test_corrupt_database_error_names_the_cause(directory):
    (directory.server.data_directory / "WiredTiger.wt").write_bytes(b"corrupt" * 1000)
    with pytest.raises(BnoError, match=r"did not start: .*WiredTiger\.wt.*mongod\.log"):
        count_fireworks(directory)


def test_read_only_campaign_error_includes_a_hint(directory, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root ignores the mode bits
    with pytest.raises(BnoError, match=r"is read-only .* `cp -r`"):
        count_fireworks(directory)


def test_uri_without_name_gets_a_hint_and_shows_no_password(tmp_path):
    text = "host: mongodb://ada:s3cret@127.0.0.1:PORT/fireworks?authSource=admin\nuri_mode: true\n"
    (tmp_path / "my_launchpad.yaml").write_text(text)
    with pytest.raises(BnoError, match="Add the line `name: DATABASE`") as error:
        CampaignDirectory(tmp_path).connect_launchpad()
    assert "s3cret" not in str(error.value)


def test_deleted_mongod_is_reinstalled(tmp_path, monkeypatch):
    prefix = tmp_path / f"mongodb-{conda_install.MONGODB_SERIES}"
    installed_files = prefix / "bin/mongod", prefix / conda_install.COMPLETION_MARKER

    def install_packages(*_, **__):
        (prefix / "bin").mkdir(parents=True)
        for path in installed_files:
            path.touch()

    install_packages()
    installed_files[0].unlink()
    monkeypatch.setenv("BNO_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(subprocess, "run", install_packages)
    assert conda_install.find_mongod().exists()


def test_atomic_write_syncs_before_the_rename(tmp_path, monkeypatch):
    path = tmp_path / "file"
    calls = []
    monkeypatch.setattr(os, "fsync", lambda file: calls.append((file.read(), path.exists())))
    write_atomically(path, b"first")
    write_atomically(path, b"second", sync=False)
    assert calls == [(b"first", False)]
    assert path.read_bytes() == b"second"
