"""`bno init`: a campaign directory with its settings and FireWorks files."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from pymongo.errors import PyMongoError
from pymongo.uri_parser import split_hosts

from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.fireworks_config import write_launchpad_file, write_template
from bno_workflows.config.loader import get_preset_files, load_settings
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError
from bno_workflows.utils.arguments import validate_integer
from bno_workflows.utils.files import write_atomically

QUEUE_POLL_INTERVAL_S = 10  # limits the load on a shared controller
# Unlike urlsplit, this accepts a password with unescaped `/`, `?` or `#`.
_URI = re.compile(r"(mongodb(?:\+srv)?://)(?:([^:@/]+)(?::(.*))?@)?([^@/?]+)/?([^@/?]*)(\?[^@]*)?")
_SHELL_SAFE = re.compile(r"[\w./+,:@=-]+")  # FireWorks writes values to job scripts unquoted
_CONFIG_STEM = re.compile(r"campaign|FW_config|(my|light)_(launchpad|fworker|qadapter)")


def init_campaign(
    preset: str = "default",
    folder: str | Path | None = None,
    *,
    queue: Literal["laptop", "slurm", "pbs"] = "laptop",
    name: str | None = None,
    mongo_uri: str | None = None,
    tls_ca_file: str | Path | None = None,
    partition: str | None = None,
    account: str | None = None,
    cores: int | None = None,
    walltime: str | None = None,
    env: Mapping[str, str | None] | None = None,
) -> None:
    """Create a campaign directory. All arguments are validated first, and no file is overwritten.

    Parameters
    ----------
    preset
        The preset that campaign.yaml starts from.
    folder
        The campaign directory; ./bno-campaign by default.
    queue
        The scheduler, or "laptop" for none.
    name
        The campaign's name; the directory's name by default.
    mongo_uri, tls_ca_file
        A MongoDB server to use instead of a private one, and its authority's certificate.
    partition, account
        The queue and the account of all jobs.
    cores, walltime
        The size of a DFT job.
    env
        The `env` of my_fworker.yaml, such as `vasp_cmd`.
    """
    directory = CampaignDirectory(resolve_campaign_directory(folder, has_settings=True))
    preset, env = preset.lower(), dict(env or {})
    if preset not in get_preset_files():
        raise BnoError(f"preset is {preset!r}; it must be one of {', '.join(get_preset_files())}.")
    name = load_settings(preset).updated({"name": name or directory.path.name}, "Options").name
    if unknown_keys := set(env) - set(WorkerEnvironment.model_fields):
        valid_keys = ", ".join(WorkerEnvironment.model_fields)
        raise BnoError(f"env has the unknown key {min(unknown_keys)}; valid keys are {valid_keys}.")
    if tls_ca_file and not mongo_uri:
        raise BnoError("tls_ca_file needs mongo_uri.")
    launchpad_values = _parse_mongo_uri(mongo_uri, tls_ca_file) if mongo_uri else None
    validate_integer("cores", cores, 1)
    walltime = _normalize_walltime(walltime) if walltime else None
    if queue == "laptop" and any((partition, account, cores, walltime)):
        raise BnoError("A partition, account, core count or walltime needs --queue slurm or pbs.")
    if queue != "laptop":
        _validate_queue_options(queue, directory.path, partition, account)
    for path in directory.path.glob("*.yaml"):
        if _CONFIG_STEM.fullmatch(path.stem):
            raise BnoError(f"{path} exists. Edit it, or choose a new directory with --dir.")

    directory.path.mkdir(parents=True, exist_ok=True)
    if launchpad_values:
        write_launchpad_file(directory.launchpad_file, launchpad_values)
    if queue != "laptop":
        job_size = {"ntasks" if queue == "slurm" else "ppnode": cores, "walltime": walltime}
        _write_queue_files(directory, queue, {"queue": partition, "account": account}, job_size)
    directory.write_missing_files(env)
    text = "# Settings written here override those of the preset: see docs/settings.md.\n"
    text += f"preset: {preset}\nname: {json.dumps(name, ensure_ascii=False)}\n"
    write_atomically(directory.settings_file, text.encode())


def _write_queue_files(
    directory: CampaignDirectory, queue: str, site: dict[str, Any], job_size: dict[str, Any]
) -> None:
    write_template(
        "FW_config.yaml", directory.path, {"RAPIDFIRE_SLEEP_SECS": QUEUE_POLL_INTERVAL_S}
    )
    write_template("light_fworker.yaml", directory.path, {})
    command = directory.build_rlaunch_command(directory.light_worker_file, "rapidfire")
    write_template(
        f"{queue}/light_qadapter.yaml", directory.path, site | {"rocket_launch": command}
    )
    command = directory.build_rlaunch_command(directory.worker_file, "singleshot")
    values = site | job_size | {"rocket_launch": command}
    write_template(f"{queue}/my_qadapter.yaml", directory.path, values)


def _validate_queue_options(
    queue: str, path: Path, partition: str | None, account: str | None
) -> None:
    if queue not in ("slurm", "pbs"):
        raise BnoError(f"queue is {queue!r}; it must be laptop, slurm or pbs.")
    for name, value in {"directory": str(path), "partition": partition, "account": account}.items():
        if value and not _SHELL_SAFE.fullmatch(value):
            raise BnoError(
                f"{name} is `{value}`; a job script cannot contain its space or special character."
            )


def _normalize_walltime(walltime: str) -> str:
    """Convert days to hours, since PBS does not accept Slurm's D-HH:MM:SS."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(:\d\d:\d\d)", walltime)
    if not match:
        raise BnoError(f"walltime is {walltime!r}; give hours:minutes:seconds, such as 24:00:00.")
    return f"{24 * int(match[1] or 0) + int(match[2]):02}{match[3]}"


def _parse_mongo_uri(uri: str, tls_ca_file: str | Path | None) -> dict[str, Any]:
    """Separate the credentials from the address, which FireWorks and pymongo may print."""
    expected = "mongodb://USER:PASSWORD@HOST:PORT/DATABASE"
    match = _URI.fullmatch(uri.strip())
    if not match:
        raise BnoError(f"mongo_uri must have the form {expected}.")
    scheme, username, password, hosts, database, options = match.groups()
    try:
        split_hosts(hosts)
    except PyMongoError, ValueError:  # its message could contain a part of the password
        raise BnoError(f"mongo_uri must have the form {expected}.") from None
    if not database:
        raise BnoError(f"mongo_uri names no database, as in {expected}.")
    client: dict[str, Any] = {"journal": True}
    if username:
        client["username"] = unquote(username)
    if password:
        client["password"] = unquote(password)
    if tls_ca_file:
        client |= {"tls": True, "tlsCAFile": str(Path(tls_ca_file).resolve(strict=True))}
    address = f"{scheme}{hosts}/{database}{options or ''}"
    return {"uri_mode": True, "host": address, "name": database, "mongoclient_kwargs": client}
