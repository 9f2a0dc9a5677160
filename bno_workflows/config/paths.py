"""Default locations of campaigns."""

from pathlib import Path

DEFAULT_CAMPAIGN_DIRECTORY = Path("bno-campaign")
DEFAULT_LABEL_DIRECTORY = Path("bno-labels")
SETTINGS_FILE = Path("campaign.yaml")


def resolve_campaign_directory(path: str | Path | None, *, has_settings: bool = False) -> Path:
    """Return `path`, else the working directory if it is a campaign's, else the default.

    A campaign.yaml alone makes the working directory a campaign's, unless the caller has its own
    settings.
    """
    if path is not None:
        return Path(path)
    has_settings_file = SETTINGS_FILE.exists()
    is_set_up = Path("FW_config.yaml").exists() and (has_settings_file or Path("runtime").exists())
    is_campaign = is_set_up or (has_settings_file and not has_settings)
    if is_campaign and not DEFAULT_CAMPAIGN_DIRECTORY.exists():
        return Path()
    return DEFAULT_CAMPAIGN_DIRECTORY
