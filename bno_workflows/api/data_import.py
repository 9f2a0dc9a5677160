"""Importing a finished USPEX search, or user-supplied data, into a campaign."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from ase.data import chemical_symbols
from fireworks import LaunchPad

from bno_workflows.api.validation import validate_calculators
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import Campaign, open_campaign
from bno_workflows.composition.formula import parse_formula, validate_elements
from bno_workflows.config.loader import load_settings
from bno_workflows.config.paths import resolve_campaign_directory
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError
from bno_workflows.execution.runner import ExecutionOptions, execute_jobs
from bno_workflows.ingest.readers import read_data
from bno_workflows.properties.ranking import rank_samples
from bno_workflows.schemas.samples import SampleList
from bno_workflows.schemas.search import FILE_ORIGIN, Candidate
from bno_workflows.schemas.status import JobStatus
from bno_workflows.utils.arguments import Paths, normalize_paths
from bno_workflows.workflows.jobs import create_import_jobs

USPEX_LEVEL = "uspex:imported"
DEFAULT_LEVEL = "imported"
MAX_LEVEL_LENGTH = 100


def import_uspex(
    uspex_folder: str | Path,
    folder: str | Path | None = None,
    settings: Settings | None = None,
    *,
    top: int | None = None,
    workers: int | None = None,
    submit_only: bool = False,
    on_progress: Callable[[JobStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Import the best structures of a USPEX search, and calculate their properties.

    Parameters
    ----------
    uspex_folder, top
        As for `read_uspex`.
    folder, settings, workers, submit_only, on_progress, launchpad
        As for `import_data`.

    Returns
    -------
    list of Sample
        The imported samples. After a submission it has `submitted_fw_ids`.
    """
    from bno_workflows.search.uspex.results import read_uspex  # loads pymatgen

    options = ExecutionOptions(workers, submit_only, on_progress)
    structures = read_uspex(uspex_folder, top)
    with _ImportTarget(folder, settings, launchpad) as target:
        campaign = target.open_destination([], [structure.formula for structure in structures])
        candidates = [structure.to_candidate() for structure in structures]
        jobs = create_import_jobs(
            campaign.store, candidates, USPEX_LEVEL, structures[0].pressure_gpa
        )
        return execute_jobs(campaign, jobs, options)


def import_data(
    paths: Paths,
    folder: str | Path | None = None,
    settings: Settings | None = None,
    *,
    level: str | None = None,
    workers: int | None = None,
    submit_only: bool = False,
    on_progress: Callable[[JobStatus], None] | None = None,
    launchpad: LaunchPad | None = None,
) -> SampleList:
    """Import tables, structures or VASP directories. Duplicates are stored once.

    Missing properties of structures are calculated at the campaign's level.

    Parameters
    ----------
    paths
        Files or VASP directories. All are read before anything is stored.
    settings
        For a directory without a campaign. By default its campaign.yaml, else the default preset.
    level
        A name for the level of theory of imported properties.
    folder, workers, submit_only, on_progress, launchpad
        As for `extend_campaign`.

    Returns
    -------
    list of Sample
        The imported samples. After a submission it has `submitted_fw_ids`.
    """
    options = ExecutionOptions(workers, submit_only, on_progress)
    level_name = (level or DEFAULT_LEVEL).strip()
    if not (0 < len(level_name) <= MAX_LEVEL_LENGTH and level_name.isprintable()):
        raise BnoError(f"level must be one line of 1 to {MAX_LEVEL_LENGTH} characters.")
    with _ImportTarget(folder, settings, launchpad) as target:
        results, crystals = read_data(normalize_paths(paths), level_name, target.settings)
        if results and not level:
            raise BnoError("Name the level of theory of these properties, as in --level my-vasp.")
        if not (results or crystals):
            raise BnoError("There is nothing to import: isolated atoms need a crystal beside them.")
        crystals = [crystal.sort_by_element()[0] for crystal in crystals]
        campaign = target.open_destination(
            [r.formula for _, r in results], [c.formula for c in crystals]
        )
        store = campaign.store
        if results and level_name in store.levels.values():
            raise BnoError(f"level {level_name} is the campaign's own level. Choose another name.")
        stored = store.add_imported_samples(results)
        candidates = [
            Candidate(structure=crystal.as_dict(), enthalpy_ev=0, origin=FILE_ORIGIN)
            for crystal in crystals
        ]
        calculated = SampleList()
        if jobs := create_import_jobs(store, candidates, level_name, None):
            calculated = execute_jobs(campaign, jobs, options)
        return SampleList(rank_samples(stored + calculated), calculated.submitted_fw_ids)


class _ImportTarget(ExitStack):
    """The campaign to import into. A new one is created only once the data are known to fit."""

    def __init__(
        self, path: str | Path | None, settings: Settings | None, launchpad: LaunchPad | None
    ) -> None:
        super().__init__()
        self._path = resolve_campaign_directory(path, has_settings=bool(settings))
        self._launchpad = launchpad
        self._existing: Campaign | None = None
        directory = CampaignDirectory(self._path)
        if settings is None and directory.campaign_name:
            self._existing = self.enter_context(open_campaign(self._path, launchpad=launchpad))
            settings = self._existing.store.settings
        elif settings is None and directory.settings_file.exists():
            settings = load_settings(directory.settings_file)
        self._has_default_settings = settings is None
        self.settings = settings or Settings()

    def open_destination(self, tabulated: Sequence[str], to_calculate: Sequence[str]) -> Campaign:
        """Open the campaign for these formulas. Default settings take their elements from them."""
        settings, formulas = self.settings, {*tabulated, *to_calculate}
        elements = {chemical_symbols[z] for formula in formulas for z in parse_formula(formula)}
        if self._has_default_settings and not elements <= set(settings.space.elements):
            source = "The data's elements cannot start a campaign, so give --settings"
            settings = settings.updated({"space": {"elements": sorted(elements)}}, source)
        for formula in sorted(formulas):
            validate_elements(formula, settings.space.elements)
        if to_calculate:
            numbers = (z for formula in set(to_calculate) for z in parse_formula(formula))
            validate_calculators([settings.calculator], numbers)
        if self._existing:
            return self._existing
        return self.enter_context(open_campaign(self._path, settings, launchpad=self._launchpad))
