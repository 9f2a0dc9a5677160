"""Starting and stopping a campaign's private database."""

from pathlib import Path

from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.errors import BnoError
from bno_workflows.launchpad.insertion import prepare_launchpad


def start_database(folder: str | Path | None = None) -> None:
    """Start the private database and keep it running, for `lpad` and `rlaunch`.

    Parameters
    ----------
    folder
        The campaign directory. One that has only been initialized gets an empty LaunchPad.
    """
    directory = CampaignDirectory(resolve_campaign_directory(folder))
    if directory.settings_file.exists() and not directory.campaign_name:
        with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
            prepare_launchpad(launchpad)
            directory.keep_database_running()
        return
    with open_campaign(folder) as campaign:
        campaign.directory.keep_database_running()


def stop_database(folder: str | Path | None = None) -> bool:
    """Stop the private database.

    Parameters
    ----------
    folder
        The campaign directory.

    Returns
    -------
    bool
        False if a running `bno` command still uses it. That command then stops it on exit.
    """
    directory = CampaignDirectory(resolve_campaign_directory(folder))
    server = directory.server
    if server is None or not server.directory.exists():
        raise BnoError(f"{directory.path} has no private database.")
    server.set_keep_running(False)
    return server.stop_if_unused()
