"""Launch and initialize a mongod process, and read its log.

The server is a replica set of one member, so that a client can find it by a relative socket path
and then follow its TCP address, which stays valid when the working directory changes.
"""

import json
import os
import re
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from bno_workflows.utils.files import read_log_tail

HOST = "127.0.0.1"
REPLICA_SET = "bno"
LOG_FILE = "mongod.log"
AUTHENTICATION_FAILED, INVALID_REPLICA_SET_CONFIG, NOT_YET_INITIALIZED = 18, 93, 94
_OPTIONS = [
    "--dbpath=data",  # relative, so that the server survives a rename of its directory
    "--quiet",
    "--nounixsocket",
    f"--replSet={REPLICA_SET}",
    "--oplogSize=1",
    "--wiredTigerCacheSizeGB=0.5",
    "--wiredTigerEngineConfigString=log=(file_max=10MB,prealloc=false)",
    "--setParameter=diagnosticDataCollectionEnabled=false",
    "--setParameter=indexBuildMinAvailableDiskSpaceMB=20",
    "--setParameter=minSnapshotHistoryWindowInSeconds=0",
    "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0",
    "--setParameter=writePeriodicNoops=false",
]


class Login(BaseModel):
    """The content of `login.json`. Release 0.4.0 wrote no `socket_name` or `directory_id`."""

    username: str
    password: str
    port: int
    socket_name: str = ""
    directory_id: str = ""


def launch_mongod(
    program: Path, directory: Path, login: Login, pid_file: IO[str], *, bind_socket: bool
) -> subprocess.Popen[bytes]:
    """Start `program`, which inherits the lock on `pid_file` and writes its process id there."""
    addresses = f"{HOST},./{login.socket_name}" if bind_socket else HOST
    # With restartable sequences disabled, mongod refuses to start on Linux 6.19 and later.
    tunables = re.sub(r"glibc\.pthread\.rseq=\w*:?", "", os.environ.get("GLIBC_TUNABLES", ""))
    pid_file.truncate(0)
    with tempfile.TemporaryFile("w+") as key_file, (directory / LOG_FILE).open("w") as log:
        # A key file enables authentication, and is the password of the built-in user __system.
        key_file.write(login.password)
        key_file.seek(0)
        options = [f"--bind_ip={addresses}", f"--port={login.port}", *_OPTIONS]
        options.append(f"--keyFile=/dev/fd/{key_file.fileno()}")
        return subprocess.Popen(
            ["/bin/sh", "-c", 'echo $$ >>"$0"; exec "$@"', pid_file.name, program, *options],
            cwd=directory,
            env=os.environ | {"GLIBC_TUNABLES": tunables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[pid_file.fileno(), key_file.fileno()],
            start_new_session=True,  # the terminal's signals go to bno, which stops it cleanly
        )


def initialize_mongod(login: Login) -> bool:
    """Do the next missing initialization step. Return whether `login` can write already."""
    socket.create_connection((HOST, login.port), timeout=1).close()  # fails faster than pymongo
    with _create_client(login.port) as client:
        hello = client.admin.command("hello")
    if "setName" not in hello:
        _configure_replica_set(login)
    if not hello["isWritablePrimary"]:
        return False
    try:
        with _create_client(login.port, username=login.username, password=login.password) as client:
            client.admin.command("ping")
    except OperationFailure as error:
        if error.code != AUTHENTICATION_FAILED:
            raise
        _write_user(login)
    return True


def _configure_replica_set(login: Login) -> None:
    config = {"_id": REPLICA_SET, "members": [{"_id": 0, "host": f"{HOST}:{login.port}"}]}
    with _create_system_client(login) as client:
        code = client.admin.command("replSetGetStatus", check=False).get("code")
        if code == NOT_YET_INITIALIZED:
            client.admin.command("replSetInitiate", config)
        elif code == INVALID_REPLICA_SET_CONFIG:  # the port has changed
            client.admin.command("replSetReconfig", config | {"version": 1}, force=True)


def _write_user(login: Login) -> None:
    with _create_system_client(login) as client:
        exists = client.admin.command("usersInfo", login.username)["users"]
        command = "updateUser" if exists else "createUser"
        client.admin.command(command, login.username, pwd=login.password, roles=["root"])


def _create_system_client(login: Login) -> MongoClient[Any]:
    return _create_client(
        login.port, username="__system", password=login.password, authSource="local"
    )


def _create_client(port: int, **options: Any) -> MongoClient[Any]:
    return MongoClient(HOST, port, directConnection=True, serverSelectionTimeoutMS=2000, **options)


def find_free_port(preferred_port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, preferred_port))
        except OSError:
            probe.bind((HOST, 0))
        return probe.getsockname()[1]


def read_first_error(log_file: Path) -> str:
    """Return the first error entry of mongod's JSON log, or else its last line."""
    for line in log_file.read_text(errors="replace").splitlines():
        with suppress(ValueError, TypeError, KeyError):
            entry = json.loads(line)
            if entry["s"] in ("E", "F"):
                return " ".join([entry["msg"], *_list_messages(entry.get("attr", {}))])[:400]
    return read_log_tail(log_file, 1)


def _list_messages(attributes: dict[str, Any]) -> list[str]:
    messages = []
    for key, value in attributes.items():
        if isinstance(value, dict):
            messages += _list_messages(value)
        elif key in ("error", "errmsg", "msg", "reason", "details") and isinstance(value, str):
            messages.append(f"({value})")
    return messages
