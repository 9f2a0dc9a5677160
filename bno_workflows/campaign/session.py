"""An open campaign: its directory, its LaunchPad and its collections."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fireworks import LaunchPad

from bno_workflows.calculators.factory import create_calculator, resolve_bundled_potential
from bno_workflows.campaign.connection import get_portable_values
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.fireworks_config import write_launchpad_file
from bno_workflows.composition.formula import validate_elements
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.launchpad.insertion import prepare_launchpad
from bno_workflows.launchpad.state import get_firework_filter
from bno_workflows.store.campaign import CampaignStore, list_campaign_names
from bno_workflows.store.collections import Document, get_campaign_id
from bno_workflows.workflows.spec_updates import apply_firework_settings

MAX_LISTED_DIFFERENCES = 6


@dataclass(frozen=True)
class Campaign:
    directory: CampaignDirectory
    launchpad: LaunchPad
    store: CampaignStore

    @property
    def firework_filter(self) -> Document:
        return get_firework_filter(self.store.id)


@contextmanager
def open_campaign(
    path: str | Path | None,
    settings: Settings | None = None,
    *,
    launchpad: LaunchPad | None = None,
    exclusive: bool = False,
    read_only: bool = False,
    name: str | None = None,
) -> Iterator[Campaign]:
    """Open the campaign in `path`, or create it if `settings` are given.

    `settings` must equal the stored ones, apart from the mutable keys. `exclusive` holds the
    directory's run lock. With `read_only`, a `launchpad` needs no directory: `name` then selects
    one of its campaigns.
    """
    directory = CampaignDirectory(resolve_campaign_directory(path, has_settings=bool(settings)))
    if launchpad is not None and read_only:
        name = name or directory.campaign_name or _get_only_campaign_name(launchpad)
        yield Campaign(directory, launchpad, CampaignStore(launchpad.db, get_campaign_id(name)))
        return
    if not (settings or directory.campaign_name):
        raise BnoError(
            f"There is no campaign in {directory.path}. Start one with `bno run` or `bno submit`, "
            "or name its directory with --dir."
        )
    directory = bind_launchpad(directory, launchpad)
    with ExitStack() as stack, ExitStack() as lock_stack:
        if settings or exclusive:
            lock_stack.enter_context(directory.acquire_run_lock())
        launchpad = stack.enter_context(directory.open_launchpad())
        if settings or exclusive:
            prepare_launchpad(launchpad)
        if settings:
            store = _open_or_create_store(directory, launchpad, settings)
        else:
            store = CampaignStore(
                launchpad.db, get_campaign_id(name or directory.campaign_name or "")
            )
        if exclusive:
            stack.enter_context(lock_stack.pop_all())
        lock_stack.close()
        yield Campaign(directory, launchpad, store)


def bind_launchpad(directory: CampaignDirectory, launchpad: LaunchPad | None) -> CampaignDirectory:
    """Write `launchpad` to my_launchpad.yaml, from which workers and queue jobs connect."""
    if launchpad is None:
        return directory
    if not directory.launchpad_file.exists():
        directory.path.mkdir(parents=True, exist_ok=True)
        write_launchpad_file(directory.launchpad_file, get_portable_values(launchpad))
        directory = CampaignDirectory(directory.path)
    with directory.open_launchpad() as configured:
        if _identify_database(configured) != _identify_database(launchpad):
            raise BnoError(
                f"launchpad (database {launchpad.db.name!r}) is not the LaunchPad that "
                f"{directory.launchpad_file} names. Omit launchpad, or use a new directory."
            )
    return directory


def resolve_levels(settings: Settings, stored_levels: dict[str, str]) -> dict[str, str]:
    """Return the level of each role. A stored campaign keeps its own bundled potential."""
    calculators = {"search": settings.search_calculator, "properties": settings.calculator}
    return {
        role: create_calculator(
            resolve_bundled_potential(calculator, stored_levels.get(role))
        ).level
        for role, calculator in calculators.items()
    }


def _identify_database(launchpad: LaunchPad) -> tuple[object, str]:
    """Use the server's process id, since one server has many addresses."""
    return launchpad.db.command("hello")["topologyVersion"]["processId"], launchpad.db.name


def _get_only_campaign_name(launchpad: LaunchPad) -> str:
    names = list_campaign_names(launchpad.db)
    if len(names) != 1:
        raise BnoError(
            f"The LaunchPad contains {len(names)} campaigns ({', '.join(names) or 'none'}). "
            "Select one by its directory, or pass name= to read_results."
        )
    return names[0]


def _open_or_create_store(
    directory: CampaignDirectory, launchpad: LaunchPad, settings: Settings
) -> CampaignStore:
    name = directory.campaign_name
    if name in (None, settings.name):
        store = CampaignStore.create_campaign(launchpad.db, settings, resolve_levels(settings, {}))
    else:
        store = CampaignStore(launchpad.db, get_campaign_id(name))
    if name and store.has_only_imported_data() and store.settings.list_differences(settings):
        store = _replace_settings(directory, launchpad, store, settings)
    if differences := store.list_differences(settings, resolve_levels(settings, store.levels)):
        raise BnoError(
            f"{directory.path} contains a campaign with other settings: "
            f"{'; '.join(differences[:MAX_LISTED_DIFFERENCES])}. Resume it with its stored "
            "settings (`bno run --resume`), or start a new one in another directory with --dir."
        )
    apply_firework_settings(launchpad, store, settings)
    store.update_mutable_settings(settings)
    directory.write_campaign_name(settings.name)
    return store


def _replace_settings(
    directory: CampaignDirectory, launchpad: LaunchPad, old_store: CampaignStore, settings: Settings
) -> CampaignStore:
    """Screen the imported samples with new settings. The old campaign is deleted last."""
    samples, levels = old_store.get_samples(), resolve_levels(settings, {})
    for sample in samples:
        validate_elements(sample.formula, settings.space.elements)
    store = CampaignStore.create_campaign(launchpad.db, settings, levels)
    if store.id == old_store.id:
        store.replace_settings(settings, levels)
    if not store.list_differences(settings, levels):
        store.add_imported_samples([(sample.source or "", sample) for sample in samples])
        if store.id != old_store.id:
            directory.write_campaign_name(settings.name)
            old_store.delete_campaign()
    return store
