"""The life cycle of a campaign's private MongoDB server: loopback only, with a password.

It runs while any `bno` command uses it, or while it is kept running for FireWorks' own commands.
"""

import logging
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel
from pymongo.errors import PyMongoError

from bno_workflows.errors import BnoError
from bno_workflows.store import mongod
from bno_workflows.store.mongod import Login
from bno_workflows.utils.conda_install import find_mongod
from bno_workflows.utils.file_lock import acquire_lock, is_locked
from bno_workflows.utils.files import check_writable, write_atomically

USERNAME = "bno"
START_TIMEOUT_S = 120
START_ATTEMPTS = 3
PID_TIMEOUT_S = 2
POLL_INTERVAL_S = 0.02

_logger = logging.getLogger(__name__)


class _HostRecord(BaseModel):
    """Where the server was started. Unlike a path, the inode is the same on every host."""

    host: str
    inode: int


class EmbeddedServer:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.data_directory = directory / "data"
        self.log_file = directory / mongod.LOG_FILE
        self._login_file = directory / "login.json"
        self._host_file = directory / "host.json"
        self._keep_running_flag = directory / "keep-running"
        self._stopping_flag = directory / "stopping"
        self._alive_lock = directory / "alive.lock"  # held by mongod; contains its process id
        self._users_lock = directory / "users.lock"  # shared by the commands that use the server
        self._switch_lock = directory / "switch.lock"  # held to start or stop the server
        self._process: subprocess.Popen[bytes] | None = None

    def read_login(self) -> Login | None:
        """Return the stored login, which in a copied directory is that of the original."""
        try:
            return Login.model_validate_json(self._login_file.read_bytes())
        except FileNotFoundError, NotADirectoryError, ValueError:
            return None

    def get_login(self) -> Login:
        """Return the login of this directory's server."""
        login = self.read_login()
        if login is None or login.directory_id != self._get_directory_id():
            raise BnoError(
                f"The database in {self.directory} has not been started at this path. "
                "Run `bno database start`."
            )
        return login

    @contextmanager
    def acquire_server(self) -> Iterator[None]:
        """Start the server unless it is running. The last user to exit stops it."""
        check_writable(self.directory)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        self._check_host()
        try:
            with ExitStack() as stack:
                with acquire_lock(self._switch_lock):
                    self._stop_if_login_is_invalid()
                    stack.enter_context(acquire_lock(self._users_lock, shared=True))
                    self._start_server()
                yield
        finally:
            self.stop_if_unused()

    def restart_if_stopped(self) -> bool:
        """Restart a server that has exited while in use. Return whether it had."""
        with acquire_lock(self._switch_lock):
            if is_locked(self._alive_lock):
                return False
            self._start_server()
            return True

    def set_keep_running(self, enabled: bool) -> None:
        self._check_host()
        if enabled:
            self._keep_running_flag.touch()
        else:
            self._keep_running_flag.unlink(missing_ok=True)

    def stop_if_unused(self) -> bool:
        """Stop the server unless it is in use or kept running. Return whether it is stopped."""
        with acquire_lock(self._switch_lock):
            self._check_host()
            is_needed = self._keep_running_flag.exists() or is_locked(self._users_lock)
            if is_needed and is_locked(self._alive_lock):
                return False
            self._stop_server()
            return True

    def _get_directory_id(self) -> str:
        return f"{self.directory.stat().st_ino}:{self.directory}"

    def _check_host(self) -> None:
        """Raise if another host runs the server, without relying on flock across hosts."""
        try:
            record = _HostRecord.model_validate_json(self._host_file.read_bytes())
            has_open_files = (self.data_directory / "mongod.lock").stat().st_size > 0
        except FileNotFoundError, ValueError:
            return
        is_copy = record.inode != self.directory.stat().st_ino
        if has_open_files and not is_copy and record.host != socket.gethostname():
            raise BnoError(
                f"The database in {self.directory} is running on host {record.host}, and this is "
                f"{socket.gethostname()}. Repeat the command there, or run `bno database stop` "
                f"there first. If {record.host} has crashed or no longer exists, delete "
                f"{self._host_file}."
            )

    def _find_process(self) -> psutil.Process | None:
        """Return this directory's mongod. The stored process id counts only if it has the lock."""
        deadline = time.monotonic() + PID_TIMEOUT_S
        lock_path = os.path.realpath(self._alive_lock)
        while is_locked(self._alive_lock):
            with suppress(ValueError, psutil.Error):
                process = psutil.Process(int(self._alive_lock.read_text()))
                if any(file.path == lock_path for file in process.open_files()):
                    return process
            if time.monotonic() > deadline:
                raise BnoError(
                    f"The database in {self.directory} is running on another host or under another "
                    "user. Repeat the command there, or run `bno database stop` there first."
                )
            time.sleep(POLL_INTERVAL_S)
        return None

    def _stop_server(self) -> None:
        if process := self._find_process():
            self._stopping_flag.touch()
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            with acquire_lock(self._alive_lock):  # released when mongod exits
                self._host_file.unlink(missing_ok=True)
        self._stopping_flag.unlink(missing_ok=True)
        if self._process:
            self._process.wait()

    def _stop_if_login_is_invalid(self) -> None:
        """Stop a server that needs a new password: its login is lost, or from release 0.4.0."""
        login = self.read_login()
        if (login and login.directory_id) or not is_locked(self._alive_lock):
            return
        if is_locked(self._users_lock):
            raise BnoError(
                f"{self._login_file} is damaged or from an earlier release, and another `bno` "
                "command is using the database. Repeat this command when that one has ended."
            )
        self._stop_server()

    def _start_server(self) -> None:
        self._check_host()
        if self._stopping_flag.exists():  # a command was killed while it stopped the server
            self._stop_server()
        login = self._prepare_login()
        bind_socket = True
        for _ in range(START_ATTEMPTS):  # the server may be exiting, or be killed as it starts
            if not self._find_process():
                self._launch_mongod(login, bind_socket)
            if self._wait_until_ready(login):
                return
            cause = mongod.read_first_error(self.log_file)
            if login.socket_name in cause:
                _logger.warning(
                    "%s does not support Unix sockets, so `lpad` and `rlaunch` cannot connect.",
                    self.directory,
                )
                bind_socket = False
        raise BnoError(f"MongoDB did not start: {cause}. Its log is {self.log_file}.")

    def _prepare_login(self) -> Login:
        """Return the stored login, or a new one if it might also open another directory."""
        stored = self.read_login()
        directory_id = self._get_directory_id()
        if stored and stored.directory_id == directory_id:
            return stored
        if stored and is_locked(self._alive_lock):  # renamed while the server was running
            login = stored.model_copy(update={"directory_id": directory_id})
        else:
            password = secrets.token_hex(24)
            login = Login(username=USERNAME, password=password, port=0, directory_id=directory_id)
            self._host_file.unlink(missing_ok=True)
            if stored and stored.directory_id:  # the flag was set for the original directory
                self._keep_running_flag.unlink(missing_ok=True)
        self._write_login(login)
        return login

    def _write_login(self, login: Login) -> None:
        write_atomically(self._login_file, login.model_dump_json().encode(), private=True)

    def _launch_mongod(self, login: Login, bind_socket: bool) -> None:
        program = find_mongod()
        login.port = mongod.find_free_port(login.port)
        # A new name invalidates copies of the LaunchPad file. After a crash, clients still need it.
        if not (login.socket_name and self._host_file.exists()):
            login.socket_name = f"{secrets.token_hex(4)}.sock"
        self._write_login(login)
        for stale_socket in self.directory.glob("*.sock"):
            stale_socket.unlink()
        self.data_directory.mkdir(exist_ok=True)
        record = _HostRecord(host=socket.gethostname(), inode=self.directory.stat().st_ino)
        write_atomically(self._host_file, record.model_dump_json().encode())
        with acquire_lock(self._alive_lock) as pid_file:
            self._process = mongod.launch_mongod(
                program, self.directory, login, pid_file, bind_socket=bind_socket
            )

    def _wait_until_ready(self, login: Login) -> bool:
        """Return False if the server exits first."""
        deadline = time.monotonic() + START_TIMEOUT_S
        cause = "it has not become primary"
        while is_locked(self._alive_lock):
            try:
                if mongod.initialize_mongod(login):
                    return True
            except (OSError, PyMongoError) as error:
                cause = str(error)
            if time.monotonic() > deadline:
                raise BnoError(
                    f"MongoDB did not start within {START_TIMEOUT_S} s: {cause}. "
                    f"Its log is {self.log_file}."
                )
            time.sleep(POLL_INTERVAL_S)
        return False
