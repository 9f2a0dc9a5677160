"""Results and progress for the terminal."""

from collections.abc import Sequence
from math import inf, isnan, nan
from statistics import fmean

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from bno_workflows.report.columns import (
    COLUMNS,
    GAP_COLUMNS,
    Column,
    build_rows,
    format_number,
    get_display_name,
)
from bno_workflows.schemas.learning import CompositionPrediction
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.search import UspexStructure
from bno_workflows.schemas.status import CampaignStatus, WorkEstimate
from bno_workflows.schemas.training import FrameErrors

_COMPARED_FIELDS = {
    "density_per_a3",
    "bulk_modulus_gpa",
    "shear_modulus_gpa",
    "hardness_gpa",
    "cohesive_energy_ev",
}
_CHECK_COLUMNS = (
    Column("force", "eV/Å", "largest_force_ev_per_a", ".2f"),
    Column("stress", "GPa", "largest_stress_gpa", ".1f"),
    *GAP_COLUMNS,
)
_MODEL_NAMES = {
    "cohesive_energy_ev": "cohesive energy",
    "density_per_a3": "density",
    "hardness_gpa": "hardness",
}


def build_results_table(title: str, results: Sequence[Result]) -> Group:
    """Build the paper's table, with a footnote for each reason why a row is no discovery."""
    table = _create_table(
        "crystal", "space\ngroup", *map(_format_heading, COLUMNS), text_column_count=2
    )
    notes: dict[str, int] = {}
    for result in results:
        footnote_numbers = [notes.setdefault(reason, len(notes) + 1) for reason in result.reasons]
        name = get_display_name(result)
        if footnote_numbers:
            name += f" ({','.join(map(str, footnote_numbers))})"
        values = [column.format_value(vars(result)) for column in COLUMNS]
        table.add_row(name, result.space_group or "-", *values)
    levels = ", ".join(sorted({result.level for result in results}))
    return Group(
        Text(f"{title}, at level {levels}", "bold"),
        table,
        *(Text(f"({number}) no discovery: {reason}") for reason, number in notes.items()),
    )


def build_verification_table(samples: Sequence[Sample]) -> Group:
    """Build each verified sample's row, followed by the verification level's."""
    columns = [*(column for column in COLUMNS if column.field in _COMPARED_FIELDS), *_CHECK_COLUMNS]
    table = _create_table("crystal", "level", *map(_format_heading, columns), text_column_count=2)
    notes = []
    for sample in samples:
        if sample.verification is None:
            continue
        name = get_display_name(sample)
        electronic = sample.verification.electronic
        if electronic and electronic.band_top:
            top = electronic.band_top[0]
            notes.append(
                f"{name}: {top.share:.0%} of the band top is {top.element} "
                f"{top.orbital}, on site {top.site} with {top.bonds} bonds"
            )
        for label, row in zip((name, ""), build_rows(sample), strict=True):
            table.add_row(label, row["level"], *(column.format_value(row) for column in columns))
        notes += [f"{name} is no discovery: {reason}" for reason in sample.reasons]
        if any(reason.startswith("phonons not calculated") for reason in sample.reasons):
            notes += [f"To settle that: bno verify --phonons {name}"]
    title = "Verification. Force and stress are the largest at the first level's geometry"
    return Group(Text(title, "bold"), table, *map(Text, notes))


def build_predictions_table(predictions: Sequence[CompositionPrediction]) -> Group:
    columns = [column for column in COLUMNS if column.field in _MODEL_NAMES]
    probability_headings = "chance\nstable", "chance\nfinalist"
    table = _create_table(
        "formula", *map(_format_heading, columns), *probability_headings, text_column_count=1
    )
    for prediction in predictions:
        values = [
            f"{c.format_value(vars(prediction))} ± {c.format_value(prediction.spreads)}"
            for c in columns
        ]
        table.add_row(
            prediction.formula,
            *values,
            f"{prediction.chance_stable:.0%}",
            f"{prediction.chance_discovery:.0%}",
        )
    title = f"Predicted, ± one standard deviation, at level {predictions[0].level}"
    return Group(Text(title, "bold"), table)


def build_rounds_table(status: CampaignStatus) -> Table:
    table = _create_table(
        "round", "compositions", "failed", "stable samples", "discoveries", text_column_count=0
    )
    for row in status.rounds:
        counts = row.round, f"{row.done}/{row.compositions}", len(row.failed), row.stable_samples
        table.add_row(*map(str, counts), str(row.discoveries))
    return table


def build_scores_table(status: CampaignStatus) -> Table | None:
    """Build the table of the latest round that has scores."""
    scored = [(r.round, r.scores) for r in status.rounds if r.scores]
    if not scored:
        return None
    latest, scores = scored[-1]
    headings = "paper's\n20 % test", "paper's\nfolds", "held-out\ncompositions"
    table = _create_table(f"Pearson r\nafter round {latest}", *headings, text_column_count=1)
    for target, s in scores.items():
        values = s.paper_split, s.paper_folds, s.held_out_compositions
        table.add_row(_MODEL_NAMES[target], *(format_number(value, ".3f", 1) for value in values))
    return table


def build_errors_table(errors: Sequence[FrameErrors]) -> Table:
    headings = "energy\nmeV/atom", "force\neV/Å", "stress\nGPa", "energy within\nits estimate"
    table = _create_table("extrapolation", "structures", *headings, text_column_count=1)
    bands = {"up to 0.5": (-1, 0.5), "0.5 to 1": (0.5, 1), "above 1": (1, inf), "all": (-1, inf)}
    for name, (low, high) in bands.items():
        if band := [e for e in errors if low < e.extrapolation <= high]:
            covered = [abs(e.energy_ev) <= e.estimate_ev for e in band if e.estimate_ev is not None]
            table.add_row(
                name,
                str(len(band)),
                f"{1000 * fmean(abs(e.energy_ev) for e in band):.1f}",
                f"{fmean(e.force_ev_per_a for e in band):.3f}",
                f"{fmean(e.stress_gpa for e in band):.2f}",
                f"{fmean(covered):.0%}" if covered else "-",
            )
    return table


def build_uspex_table(structures: Sequence[UspexStructure]) -> Table:
    headings = "formula", "origin", "ID", "enthalpy\neV/atom", "above its hull\nmeV/atom"
    table = _create_table(*headings, text_column_count=2)
    for structure in structures:
        above_hull = format_number(structure.above_hull_ev_per_atom, ".0f", 1000)
        enthalpy = f"{structure.enthalpy_ev_per_atom:.4f}"
        table.add_row(
            structure.formula, Text(structure.origin), str(structure.id), enthalpy, above_hull
        )
    return table


def build_work_table(work: Sequence[WorkEstimate]) -> Table:
    headings = "fireworks\nin round 1", "fireworks\nat most", "core-hours\nroughly"
    table = _create_table("step", "runs on", "category", *headings, text_column_count=3)
    rows = [((line.step, line.runs_on, line.category), [line]) for line in work]
    for texts, lines in [*rows, (("all", "", ""), list(work))]:
        counts = sum(w.first_round for w in lines), sum(w.fireworks for w in lines)
        hours = sum(nan if w.core_hours is None else w.core_hours for w in lines)
        rounded = "not known" if isnan(hours) else f"{float(f'{hours:.2g}'):,.10g}"
        table.add_row(*map(Text, texts), *map(str, counts), rounded)
    return table


def _format_heading(column: Column) -> str:
    return f"{column.symbol}\n{column.unit}".strip()


def _create_table(*headings: str, text_column_count: int) -> Table:
    """The first `text_column_count` columns are left-aligned, and the others right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for index, heading in enumerate(headings):
        table.add_column(
            heading, justify="left" if index < text_column_count else "right", overflow="fold"
        )
    return table
