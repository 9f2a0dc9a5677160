"""Figures of the performance of the campaign and its models."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bno_workflows.learning.cross_validation import CrossValidation
from bno_workflows.learning.models import TARGETS
from bno_workflows.properties.ranking import classify_sample
from bno_workflows.report.columns import format_number, format_subscripts, get_display_name
from bno_workflows.report.data import ReportData
from bno_workflows.report.figures import style

MAX_LABEL_COUNT = 8
MIN_LABEL_SEPARATION = np.array([0.12, 0.035])  # as fractions of the axes
_TARGET_STYLES = (style.BLUE, "o"), (style.GREEN, "s"), (style.RED, "^")


def plot_parity(data: ReportData) -> Figure | None:
    validation = CrossValidation(data.training_set, data.settings)
    if not validation.has_enough_samples:
        return None
    figure = Figure((10.5, 7.2), layout="constrained")
    titles = (
        "The paper's test: forests, a random 20 % of samples, known density",
        f"Held-out compositions ({data.settings.learning.model}), as for a new one",
    )
    parities = validation.validate_random_split(), validation.validate_held_out_compositions()
    subfigures: Any = figure.subfigures(2)
    for subfigure, title, parity in zip(subfigures, titles, parities, strict=True):
        subfigure.suptitle(title, fontsize=10)
        for column, axes in enumerate(subfigure.subplots(1, 3)):
            _draw_parity(axes, parity.actual[:, column], parity.predicted[:, column], style.BLUE)
            _label_parity_axes(axes, column, "calculated", "predicted")
            correlation = format_number(parity.compute_correlations()[column], ".3f")
            axes.text(0.05, 0.92, f"r = {correlation}", transform=axes.transAxes)
    return style.add_title_and_legend(figure, "The models against calculated samples", data.level)


def plot_selected_compositions(data: ReportData) -> Figure | None:
    """Plot each selected composition's calculated values against its predicted ones."""
    best = {sample.formula: sample for sample in data.best_per_composition if sample.can_train}
    predictions_by_round = {
        round_number: predictions
        for round_number, decision in data.decisions.items()
        if (predictions := [p for p in decision.choices if p.formula in best])
    }
    if not predictions_by_round:
        return None
    figure = Figure((8.4, 4.6), layout="constrained")
    panels = figure.subplots(1, 2)
    colors = colormaps["viridis"](np.linspace(0, 0.85, len(predictions_by_round)))
    for axes, column in zip(panels, (0, 2), strict=True):
        for color, (number, predictions) in zip(colors, predictions_by_round.items(), strict=True):
            predicted = [getattr(p, TARGETS[column]) for p in predictions]
            actual = [getattr(best[p.formula], TARGETS[column]) or 0 for p in predictions]
            _draw_parity(axes, predicted, actual, color, f"round {number}")
        _label_parity_axes(axes, column, "expected", "found")
    legend_axes = panels[:1] if len(predictions_by_round) <= MAX_LABEL_COUNT else ()
    return style.add_title_and_legend(figure, "Selected compositions", data.level, legend_axes)


def _draw_parity(axes: Any, x: Any, y: Any, color: Any, label: str | None = None) -> None:
    if not axes.collections:
        axes.axline((x[0], x[0]), slope=1, color=style.GRAY, linewidth=0.8, zorder=0)
    rasterized = len(x) > style.RASTERIZE_THRESHOLD
    axes.scatter(x, y, 14, color=color, label=label, alpha=0.7, linewidths=0, rasterized=rasterized)


def _label_parity_axes(axes: Any, target_index: int, x_qualifier: str, y_qualifier: str) -> None:
    label = style.TARGET_LABELS[target_index]
    axes.set_xlabel(label.replace(" (", f", {x_qualifier} ("))
    axes.set_ylabel(label.replace(" (", f", {y_qualifier} ("))


def plot_convergence(data: ReportData) -> Figure | None:
    """Plot, by round, the new crystals of the results table and the models' scores."""
    if not data.status or len(data.status.rounds) < 2:
        return None
    figure = Figure((10.5, 3.6), layout="constrained")
    count_axes, hardness_axes, score_axes = panels = figure.subplots(1, 3)
    round_numbers = [status.round for status in data.status.rounds]
    for flag, color, marker in ("finalist", style.SKY_BLUE, "D"), ("discovery", style.RED, "*"):
        crystals = [s for s in data.crystals if getattr(s, flag) and not s.known_phase]
        counts = [sum(sample.round <= number for sample in crystals) for number in round_numbers]
        count_axes.plot(round_numbers, counts, color=color, marker=marker, label=flag)
        max_hardnesses_gpa = [
            max((s.hardness_gpa or 0 for s in crystals if s.round == number), default=np.nan)
            for number in round_numbers
        ]
        hardness_axes.plot(round_numbers, max_hardnesses_gpa, color=color, marker=marker)
    for index, (color, marker) in enumerate(_TARGET_STYLES):
        scores = [
            status.scores and status.scores[TARGETS[index]].held_out_compositions
            for status in data.status.rounds
        ]
        name = style.TARGET_LABELS[index].partition(" (")[0].lower()
        score_axes.plot(
            round_numbers, np.array(scores, float), color=color, marker=marker, label=name
        )
    labels = "New crystals so far", "Hardest new crystal (GPa)", "Pearson r, compositions held out"
    for axes, label in zip(panels, labels, strict=True):
        axes.set(xlabel="Round", ylabel=label, xlim=(0.7, round_numbers[-1] + 0.3))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    count_axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    count_axes.legend()
    score_axes.legend()
    return style.add_title_and_legend(figure, "Convergence", data.level)


def plot_hardness_against_stability(data: ReportData) -> Figure | None:
    """Plot against the formation energy or, if the level has none, the cohesive energy."""
    samples = [sample for sample in data.crystals if sample.hardness_gpa is not None]
    thresholds = data.settings.discovery
    if any(sample.formation_energy_ev is not None for sample in samples):
        field, x_label = "formation_energy_ev", "Formation energy (eV/atom)"
        threshold_ev = thresholds.max_formation_energy_ev
    else:
        field, x_label = "cohesive_energy_ev", style.TARGET_LABELS[0]
        threshold_ev = thresholds.min_cohesive_energy_ev
    samples = [sample for sample in samples if getattr(sample, field) is not None]
    if not samples:
        return None
    figure = Figure((7.2, 5.2), layout="constrained")
    axes: Any = figure.subplots()
    points = np.array([(getattr(sample, field), sample.hardness_gpa) for sample in samples])
    categories = np.array([classify_sample(sample) for sample in samples])
    for category in style.MARKERS:
        if category in categories:
            marker_style = style.get_marker_style(category, len(samples))
            axes.scatter(*points[categories == category].T, **marker_style)
    line_style = {"color": style.GRAY, "linewidth": 0.8, "linestyle": "--"}
    axes.axhline(thresholds.min_hardness_gpa, label="threshold", **line_style)
    if threshold_ev is not None:
        axes.axvline(threshold_ev, **line_style)
    axes.set(xlabel=x_label, ylabel=style.TARGET_LABELS[2])
    indices = [index for index, sample in enumerate(samples) if sample.finalist]
    indices.sort(key=lambda index: not samples[index].known_phase)
    _label_points(axes, points[indices], [get_display_name(samples[i]) for i in indices])
    return style.add_title_and_legend(figure, "Hardness against stability", data.level, [axes])


def _label_points(axes: Any, points: np.ndarray, names: list[str]) -> None:
    """Label the first points whose labels do not overlap."""
    separation = MIN_LABEL_SEPARATION * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    box = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.5}
    labeled: list[np.ndarray] = []
    for point, name in zip(points, names, strict=True):
        if len(labeled) == MAX_LABEL_COUNT:
            break
        if all((np.abs(point - other) > separation).any() for other in labeled):
            labeled.append(point)
            label = format_subscripts(name)
            axes.annotate(label, point, (5, 3), textcoords="offset points", bbox=box)
