"""Read and write the FireWorks files of a campaign directory, preserving their comments."""

import io
import re
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fireworks import FWorker
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap

from bno_workflows import data
from bno_workflows.errors import BnoError
from bno_workflows.utils.files import write_atomically

CONFIG_FILE = "FW_config.yaml"
LAUNCHPAD_FILE = "my_launchpad.yaml"
WORKER_FILE = "my_fworker.yaml"
LIGHT_WORKER_FILE = "light_fworker.yaml"
QUEUE_FILE = "my_qadapter.yaml"
LIGHT_QUEUE_FILE = "light_qadapter.yaml"


def write_template(name: str, directory: Path, values: Mapping[str, Any]) -> None:
    """Copy the template `name` into `directory` with `values`. None keeps the template's value."""
    document = read_document(data.LAUNCHPAD_CONFIG / name)
    _update_section(document, values)
    write_document(directory / Path(name).name, document)


def _update_section(section: Any, values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _update_section(section[key], value)
        elif value is not None:
            section[key] = value


def write_launchpad_file(path: Path, values: Mapping[str, Any], comment: str = "") -> None:
    """Write a LaunchPad file with mode 0600, since `values` may contain a password."""
    document = CommentedMap(values)
    if comment:
        document.yaml_set_start_comment(comment)
    write_document(path, document, private=True)


def read_document(path: Path) -> CommentedMap:
    try:
        document = _create_yaml().load(path)
    except YAMLError as error:
        cause = " ".join(str(error).split())
        raise BnoError(f"{path} must contain `key: value` lines: {cause}") from error
    if not isinstance(document, CommentedMap):
        raise BnoError(f"{path} must contain `key: value` lines.")
    return document


def write_document(path: Path, document: CommentedMap, *, private: bool = False) -> None:
    buffer = io.BytesIO()
    _create_yaml().dump(document, buffer)
    if not path.exists() or path.read_bytes() != buffer.getvalue():
        write_atomically(path, buffer.getvalue(), private=private)


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 10_000
    return yaml


def load_worker(worker_file: Path) -> FWorker:
    try:
        return FWorker.from_dict({"query": "{}"} | YAML(typ="safe").load(worker_file))
    except (YAMLError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise BnoError(f"{worker_file} is not a FireWorks worker file ({cause}).") from error


def get_config_seconds(config_file: Path, key: str) -> float:
    """Return the duration `key` from `config_file`, or else from its template."""
    config = dict(read_document(data.LAUNCHPAD_CONFIG / CONFIG_FILE))
    if config_file.exists():
        config.update(read_document(config_file))
    if not isinstance(config[key], int | float) or config[key] <= 0:
        raise BnoError(f"{config_file}: {key} must be a positive number, not {config[key]!r}.")
    return float(config[key])


def build_rlaunch_command(directory: Path, worker_file: Path, mode: str) -> str:
    """Build a command for a job script, which has another working directory and PATH."""
    program = shutil.which("rlaunch", path=sysconfig.get_path("scripts")) or shutil.which("rlaunch")
    argv = [program or "rlaunch", "-l", directory / LAUNCHPAD_FILE, "-w", worker_file, mode]
    config_file = shlex.quote(str(directory / CONFIG_FILE))
    return f"FW_CONFIG_FILE={config_file} {shlex.join(map(str, argv))}"


def find_rlaunch_directory(command: str) -> Path | None:
    """Return the `directory` for which `build_rlaunch_command` built `command`."""
    match = re.search(rf"FW_CONFIG_FILE='?(/[^=]*?)/{CONFIG_FILE}", command)
    return Path(match[1]) if match else None
