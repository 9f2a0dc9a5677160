"""Connect to the database of a LaunchPad file: the private server, or an external one."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fireworks import LaunchPad
from pymongo.errors import PyMongoError
from ruamel.yaml import YAML

from bno_workflows.campaign.fireworks_config import write_launchpad_file
from bno_workflows.errors import BnoError
from bno_workflows.store.embedded_server import USERNAME, EmbeddedServer
from bno_workflows.store.mongod import HOST, REPLICA_SET, Login

MAX_LAUNCH_DIRECTORY_DEPTH = 4  # `qlaunch rapidfire` with `rlaunch multi` needs 3
_PRIVATE_SOCKET = re.compile(rf"mongodb%2F\w+\.sock/\?replicaSet={REPLICA_SET}")
_HEADER = "Written by bno whenever it starts this"
_COMMENT = f"""{_HEADER} directory's database.
The socket paths are relative, so that a copy of the directory does not connect to the original:
run `lpad`, `rlaunch` and `qlaunch` inside the campaign directory."""


def is_private_launchpad_file(launchpad_file: Path, server: EmbeddedServer) -> bool:
    """Return whether the file is missing or generated, rather than naming the user's server."""
    if not launchpad_file.exists():
        return True
    text = launchpad_file.read_text(errors="replace")
    if _PRIVATE_SOCKET.search(text):
        return True
    if not server.data_directory.exists():
        return False
    # The file of release 0.4.0 has a TCP address.
    login = server.read_login()
    if login and login.password in text:
        return True
    is_generated = all(part in text for part in (_HEADER, f'"{HOST}"', f'"{USERNAME}"'))
    return is_generated or not text.strip()


def get_portable_values(launchpad: LaunchPad) -> dict[str, Any]:
    """Serialize `launchpad` for another directory, where a relative socket path is invalid."""
    values: dict[str, Any] = launchpad.to_dict()
    if _PRIVATE_SOCKET.search(str(launchpad.host)):
        port = launchpad.db.command("hello")["me"].rpartition(":")[2]
        values |= {"host": HOST, "port": int(port)}
    return values


def connect_launchpad(launchpad_file: Path, server: EmbeddedServer | None) -> LaunchPad:
    """Connect to a database that is already running."""
    if server:
        return LaunchPad(**_get_launchpad_values(server.get_login()), strm_lvl="ERROR")
    try:
        values = YAML(typ="safe").load(launchpad_file)
        if values.get("uri_mode") and not values.get("name"):
            raise BnoError(
                f"{launchpad_file} has `uri_mode: true` but no `name`. Add the line "
                "`name: DATABASE`, since FireWorks does not read the database name from the URI."
            )
        return LaunchPad.from_dict(values | {"strm_lvl": "ERROR"})
    except BnoError:
        raise
    except Exception as error:  # its message could contain the password
        raise BnoError(
            f"{launchpad_file} is not a LaunchPad file ({type(error).__name__})."
        ) from None


@contextmanager
def open_launchpad(launchpad_file: Path, server: EmbeddedServer | None) -> Iterator[LaunchPad]:
    """Start `server` if there is one, connect, and convert database errors to BnoError."""
    with ExitStack() as stack:
        if server:
            stack.enter_context(server.acquire_server())
            login = server.get_login()
            values = _get_launchpad_values(login) | {"host": _build_relative_uri(login, server)}
            write_launchpad_file(launchpad_file, values, _COMMENT)
        launchpad = connect_launchpad(launchpad_file, server)
        stack.enter_context(launchpad.connection)
        try:
            yield launchpad
        except PyMongoError as error:
            cause = re.split(r", (?:Timeout|full error):| \(configured", str(error))[0]
            raise BnoError(f"The database of {launchpad_file} failed: {cause}") from error


def _get_launchpad_values(login: Login) -> dict[str, Any]:
    return {
        "host": HOST,
        "port": login.port,
        "name": "fireworks",
        "username": login.username,
        "password": login.password,
        "authsource": "admin",
        # With `journal`, a crash loses no acknowledged write.
        "mongoclient_kwargs": {
            "replicaSet": REPLICA_SET,
            "journal": True,
            "w": 1,
            "retryWrites": False,
        },
    }


def _build_relative_uri(login: Login, server: EmbeddedServer) -> str:
    """List the socket's path from the campaign directory and from launch directories below it.

    A copy has the same file content, so any absolute address would lead it to the original.
    """
    socket_path = f"{server.directory.name}/{login.socket_name}"
    paths = ["../" * depth + socket_path for depth in range(MAX_LAUNCH_DIRECTORY_DEPTH + 1)]
    seeds = ",".join(quote(path, safe="") for path in paths)
    return f"mongodb://{seeds}/?replicaSet={REPLICA_SET}"
