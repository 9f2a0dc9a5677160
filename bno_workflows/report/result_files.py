"""The files in a campaign's results directory."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase.io.cube import write_cube
from ase.units import Bohr

from bno_workflows.config import defaults
from bno_workflows.errors import BnoError
from bno_workflows.report.cif import format_cif
from bno_workflows.report.columns import format_number, get_display_name
from bno_workflows.report.data import ReportData, load_electronic_structure
from bno_workflows.schemas.jobs import Job
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.queries import count_samples_by_level, select_level, select_samples
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.standard_cell import standardize_cell
from bno_workflows.training.labels import write_labels
from bno_workflows.utils.files import create_atomic_path, write_atomically
from bno_workflows.utils.hashing import compute_hash

KNOWN_PHASES_DIRECTORY = "known-phases"


def write_result_files(
    results_directory: Path, store: CampaignStore, *, with_report: bool = True
) -> list[Sample]:
    """Write structures, labels and, if it is enabled, the report. Return the distinct crystals."""
    crystals = select_samples(store).samples
    for level in store.get_label_levels():
        results_directory.mkdir(exist_ok=True)
        path = results_directory / f"labels-{level.replace(':', '-')}.extxyz"
        write_labels(path, store.iter_labels(level), level)
    has_calculated_samples = store.get_rounds() and any(not sample.source for sample in crystals)
    if with_report and store.settings.report and has_calculated_samples:
        write_level_report(results_directory, store)
    else:
        _write_structure_files(results_directory, store)
    return crystals


def write_level_report(
    results_directory: Path,
    store: CampaignStore,
    level: str | None = None,
    sheet_count: int = defaults.REPORT_FIGURE_COUNT,
) -> Path:
    """Write the report of one level, and the structure files that must agree with it."""
    from bno_workflows.report.html_report import write_html_report  # loads matplotlib

    if not (sample_counts := count_samples_by_level(store)):
        raise BnoError("The campaign has no sample yet, so there is nothing to report.")
    level = select_level(store, sample_counts, level)
    if level == store.levels["properties"]:
        output_directory = results_directory
        _write_structure_files(results_directory, store)
    else:
        output_directory = results_directory / _get_level_directory_name(level)
    return write_html_report(output_directory, ReportData.from_store(store, level, sheet_count))


def _get_level_directory_name(level: str) -> str:
    slug = re.sub(r"[^A-Za-z0-9]+", "-", level).strip("-")
    return f"level-{slug}" if slug == level else f"level-{slug}-{compute_hash(level)[:6]}"


def _write_structure_files(results_directory: Path, store: CampaignStore) -> None:
    results_directory.mkdir(exist_ok=True)
    crystals = [s for s in select_samples(store, notable_only=True).samples if not s.source]
    _replace_cif_files(results_directory, [sample for sample in crystals if sample.discovery])
    known_phases = [sample for sample in crystals if sample.known_phase]
    _replace_cif_files(results_directory / KNOWN_PHASES_DIRECTORY, known_phases)
    for job in store.get_verification_jobs(steps="relax"):
        _write_verification_files(results_directory, store, job)


def _replace_cif_files(directory: Path, samples: Sequence[Sample]) -> None:
    """Write one file per sample, and delete the others that this function wrote earlier."""
    names = set()
    for sample in samples:
        assert sample.structure
        name = get_display_name(sample)
        names.add(name)
        hardness = format_number(sample.hardness_gpa, ".1f")
        header = f"# {name}, {sample.space_group}, level {sample.level}, hardness {hardness} GPa\n"
        directory.mkdir(exist_ok=True)
        text = header + format_cif(sample.structure, name)
        write_atomically(directory / f"{name}.cif", text.encode(), sync=False)
    for path in directory.glob("*.cif"):
        if path.stem not in names and _has_generated_header(path):
            path.unlink(missing_ok=True)


def _has_generated_header(path: Path) -> bool:
    """The header repeats the file name, so a user's renamed copy does not match."""
    if not path.is_file():
        return False
    with path.open(errors="replace") as file:
        pattern = rf"# {re.escape(path.stem)}, \S+, level .+, hardness "
        return bool(re.match(pattern, file.readline()))


def _write_verification_files(results_directory: Path, store: CampaignStore, job: Job) -> None:
    relaxed = store.get_step_output(*job.get_step_key("relax"))
    if not (relaxed and relaxed["converged"]):
        return
    (summary,) = store.get_summaries(formula=job.formula, repeat=job.repeat)
    directory = results_directory / job.level.replace(":", "-") / f"{job.formula}-{job.repeat}"
    directory.mkdir(parents=True, exist_ok=True)
    crystal = standardize_cell(Crystal.from_dict(relaxed["structure"])).crystal
    cif = format_cif(crystal.as_dict(), get_display_name(summary))
    write_atomically(directory / "relaxed.cif", cif.encode())
    if (electronic := load_electronic_structure(store, job)) is None:
        return
    dos, table = electronic.dos, io.BytesIO()
    columns = {"energy_ev": dos.energies_ev, "total": dos.states_per_ev_atom}
    columns |= dos.projected_per_ev_atom
    rows = np.transpose([*columns.values()])
    np.savetxt(table, rows, fmt="%g", delimiter=",", header=",".join(columns), comments="")
    write_atomically(directory / "dos.csv", table.getvalue())
    with create_atomic_path(directory / "band_top.cube") as path, path.open("w") as file:
        write_cube(
            file,
            crystal.to_ase(),
            np.array(electronic.band_top_density_per_a3) * Bohr**3,
            comment="Pseudo density at the valence band maximum: one electron, per cubic bohr",
        )
