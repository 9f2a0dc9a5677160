"""The paths of a campaign directory, its campaign name and its run lock."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fireworks import FWorker, LaunchPad

from bno_workflows.campaign import connection, fireworks_config
from bno_workflows.campaign.relocation import update_absolute_paths
from bno_workflows.config.paths import SETTINGS_FILE
from bno_workflows.errors import BnoError
from bno_workflows.store.embedded_server import EmbeddedServer
from bno_workflows.utils.file_lock import acquire_lock
from bno_workflows.utils.files import check_free_space, check_writable, write_atomically

MIN_FREE_SPACE_MB = 100


class CampaignDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.runtime = self.path / "runtime"
        self.results = self.path / "results"
        self.settings_file = self.path / SETTINGS_FILE
        self.launchpad_file = self.path / fireworks_config.LAUNCHPAD_FILE
        self.config_file = self.path / fireworks_config.CONFIG_FILE
        self.worker_file = self.path / fireworks_config.WORKER_FILE
        self.light_worker_file = self.path / fireworks_config.LIGHT_WORKER_FILE
        self.queue_file = self.path / fireworks_config.QUEUE_FILE
        self.light_queue_file = self.path / fireworks_config.LIGHT_QUEUE_FILE
        self.run_lock = self.runtime / "run.lock"
        self._name_file = self.runtime / "campaign.json"
        self._location_file = self.runtime / "location.txt"
        server = EmbeddedServer(self.path / "mongodb")
        self._mongod_log = server.log_file
        is_private = connection.is_private_launchpad_file(self.launchpad_file, server)
        self.server = server if is_private else None

    @property
    def has_queue(self) -> bool:
        return self.queue_file.exists() and self.light_queue_file.exists()

    @property
    def campaign_name(self) -> str | None:
        """The name, or None if there is no campaign. A private database restores a lost name."""
        if self._is_name_missing():
            with self.open_launchpad():
                pass
        if not self._name_file.exists():
            return None
        try:
            return json.loads(self._name_file.read_text())["name"]
        except ValueError, KeyError, TypeError:
            raise BnoError(f'{self._name_file} must contain {{"name": "CAMPAIGN"}}.') from None

    def write_campaign_name(self, campaign_name: str) -> None:
        write_atomically(self._name_file, json.dumps({"name": campaign_name}).encode())

    def _is_name_missing(self) -> bool:
        if self.server is None or not self.server.data_directory.exists():
            return False
        if self._name_file.exists():
            return self._name_file.stat().st_size == 0
        # With a run lock but no name file, a campaign is yet to be created or imported.
        return not self.run_lock.exists()

    def _restore_campaign_name(self, launchpad: LaunchPad) -> None:
        oldest = launchpad.db.bno_campaigns.find_one(sort=[("$natural", 1)])
        if oldest:
            self.write_campaign_name(oldest["campaign"])
        self.run_lock.touch()

    @contextmanager
    def acquire_run_lock(self) -> Iterator[None]:
        """Create the directory and its missing files, and exclude other runs from it."""
        if self.path.exists() and not self.path.is_dir():
            raise BnoError(f"{self.path} is a file, not a directory.")
        check_writable(self.path)
        check_free_space(self.path, MIN_FREE_SPACE_MB)
        with ExitStack() as stack:
            if self._is_name_missing():
                stack.enter_context(self.open_launchpad())
            self.runtime.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(acquire_lock(self.run_lock, wait=False))
            except BlockingIOError:
                raise BnoError(
                    f"{self.path} is in use by another `bno`. Wait for it, or choose another "
                    "directory with --dir."
                ) from None
            self.write_missing_files({})
            yield

    def write_missing_files(self, env: Mapping[str, str | None]) -> None:
        """Write FW_config.yaml, and my_fworker.yaml with `env`, unless they exist."""
        if not self.config_file.exists():
            fireworks_config.write_template(self.config_file.name, self.path, {})
        update_absolute_paths(self.path, self._location_file, self._mongod_log)
        if not self.worker_file.exists():
            env = {"work_dir": str(self.path / "work"), **env}
            fireworks_config.write_template(self.worker_file.name, self.path, {"env": env})

    def build_rlaunch_command(self, worker_file: Path, mode: str) -> str:
        return fireworks_config.build_rlaunch_command(self.path, worker_file, mode)

    def load_worker(self, worker_file: Path | None = None) -> FWorker:
        return fireworks_config.load_worker(worker_file or self.worker_file)

    def get_config_seconds(self, key: str) -> float:
        return fireworks_config.get_config_seconds(self.config_file, key)

    def keep_database_running(self) -> None:
        """Leave the private database running after this command, for `lpad` and `rlaunch`."""
        if self.server:
            self.server.set_keep_running(True)

    def connect_launchpad(self) -> LaunchPad:
        """Connect to the database, which must be running."""
        return connection.connect_launchpad(self.launchpad_file, self.server)

    @contextmanager
    def open_launchpad(self) -> Iterator[LaunchPad]:
        """Connect to the database, starting a private one. Repair a moved or damaged directory."""
        # Before the server starts, since that overwrites the log which has the earlier path.
        update_absolute_paths(self.path, self._location_file, self._mongod_log)
        with connection.open_launchpad(self.launchpad_file, self.server) as launchpad:
            if self._is_name_missing():
                self._restore_campaign_name(launchpad)
            yield launchpad
