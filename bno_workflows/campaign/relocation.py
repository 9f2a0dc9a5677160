"""Update the absolute paths in the FireWorks files of a copied or moved campaign directory."""

import os
import re
import shlex
from pathlib import Path

from bno_workflows.campaign import fireworks_config as config
from bno_workflows.utils.files import write_atomically

_WORKER_FILES = (config.WORKER_FILE, config.LIGHT_WORKER_FILE)
_QUEUE_FILES = (config.QUEUE_FILE, config.LIGHT_QUEUE_FILE)


def update_absolute_paths(directory: Path, location_file: Path, mongod_log: Path) -> None:
    """Replace the path that `location_file` records with `directory`, and record that."""
    recorded_path = location_file.read_text() if location_file.exists() else None
    if recorded_path == str(directory) or not os.access(directory, os.W_OK):
        return
    if recorded_path:
        old_directories = [Path(recorded_path)]
    else:
        old_directories = _infer_old_directories(directory, mongod_log)
    for old_directory in set(old_directories) - {directory}:
        for name in _WORKER_FILES:
            _update_work_directory(directory / name, old_directory)
        for name in _QUEUE_FILES:
            _update_rocket_launch(directory / name, old_directory)
    location_file.parent.mkdir(exist_ok=True)
    write_atomically(location_file, str(directory).encode())


def _infer_old_directories(directory: Path, mongod_log: Path) -> list[Path]:
    """List the earlier paths of a directory that has no record, as in release 0.4.0."""
    paths: list[Path] = []
    if mongod_log.exists():
        log = mongod_log.read_text(errors="replace")
        paths += map(Path, re.findall(r'"dbPath":"(/[^"]*)/mongodb/data"', log))
    if (directory / config.QUEUE_FILE).exists():
        command = config.read_document(directory / config.QUEUE_FILE).get("rocket_launch")
        if path := config.find_rlaunch_directory(str(command)):
            paths.append(path)
    if (directory / config.WORKER_FILE).exists():
        env = config.load_worker(directory / config.WORKER_FILE).env
        path = Path(str(env.get("work_dir"))).parent
        if path.is_absolute() and (path / config.WORKER_FILE).exists():
            paths.append(path)
    return paths


def _update_work_directory(worker_file: Path, old_directory: Path) -> None:
    if not worker_file.exists():
        return
    document = config.read_document(worker_file)
    work_directory = Path(str((document.get("env") or {}).get("work_dir")))
    if work_directory.is_relative_to(old_directory):
        relative_path = work_directory.relative_to(old_directory)
        document["env"]["work_dir"] = str(worker_file.parent / relative_path)
        config.write_document(worker_file, document)


def _update_rocket_launch(queue_file: Path, old_directory: Path) -> None:
    if not queue_file.exists():
        return
    document = config.read_document(queue_file)
    command = old_command = str(document.get("rocket_launch"))
    for name in (config.CONFIG_FILE, config.LAUNCHPAD_FILE, *_WORKER_FILES):
        old_argument = re.escape(shlex.quote(str(old_directory / name)))
        new_argument = shlex.quote(str(queue_file.parent / name))
        command = new_argument.join(re.split(rf"(?<![^\s=\"]){old_argument}", command))
    if command != old_command:
        document["rocket_launch"] = command
        config.write_document(queue_file, document)
