"""The directory and the settings that a command uses when the user names neither."""

from pathlib import Path

from bno_workflows.config.loader import load_settings
from bno_workflows.config.paths import SETTINGS_FILE, resolve_campaign_directory
from bno_workflows.config.settings import Settings


def resolve_settings(preset_or_file: str | None, directory: Path | None) -> tuple[Settings, Path]:
    """Return the named settings, else the directory's campaign.yaml, else the default preset."""
    settings_file = preset_or_file or find_settings_file(directory)
    settings = load_settings(settings_file or "default")
    return settings, resolve_campaign_directory(directory, has_settings=bool(preset_or_file))


def find_settings_file(directory: str | Path | None) -> Path | None:
    candidates = [resolve_campaign_directory(directory) / SETTINGS_FILE]
    if directory is None:
        candidates.append(SETTINGS_FILE)
    return next((path for path in candidates if path.exists()), None)
