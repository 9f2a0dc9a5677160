"""Figures over composition: the rounds, the three models and the hull."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from bno_workflows.composition.formula import parse_formula, reduce_formula
from bno_workflows.learning.models import TrainingSet, fit_model, get_fraction_matrix
from bno_workflows.properties.formation_energy import select_reference_phases
from bno_workflows.properties.ranking import classify_sample, select_best_per_composition
from bno_workflows.report.columns import format_subscripts
from bno_workflows.report.data import ReportData
from bno_workflows.report.figures import style
from bno_workflows.report.projections import CORNERS, SECTION_FRACTIONS, Projection, get_projections
from bno_workflows.schemas.samples import Sample

GRID_STEP_COUNT = 60
MAX_ROUND_COUNT = 6
MAX_HULL_COLOR_EV = 0.5


def plot_rounds(data: ReportData) -> Figure | None:
    """Plot each round's compositions over the cohesive energy predicted after that round."""
    if not data.models:
        return None
    settings, projections = data.settings, get_projections(data.settings.space.elements)
    indices = np.linspace(0, len(data.round_numbers) - 1, MAX_ROUND_COUNT).round().astype(int)
    rounds = sorted({data.round_numbers[i] for i in indices})
    column_count = len(rounds)
    if len(projections) == 1:
        column_count = 2 if len(rounds) == 4 else min(len(rounds), 3)
    figure, grid = _create_panels(ceil(len(rounds) * len(projections) / column_count), column_count)
    norm, heatmap = Normalize(*_compute_color_range(data.training_set.targets[:, 0])), None
    for index, round_number in enumerate(rounds):
        cumulative = [sample for sample in data.samples if sample.round <= round_number]
        training_set = TrainingSet.from_samples(cumulative, settings)
        model = None
        if len(training_set.targets):
            model = fit_model(training_set.fractions, training_set.targets[:, 0], settings)
        round_samples = select_best_per_composition(
            sample for sample in cumulative if sample.round == round_number
        )
        for row, projection in enumerate(projections):
            axes = grid.flat[index + row * column_count]
            name = f"Round {round_number}" if round_number else "Imported"
            _draw_frame(
                axes, projection, f"{name}: {len(training_set.targets)} stable samples in all", 0
            )
            if model:
                heatmap = _draw_predictions(
                    axes, projection, *model.predict(projection.build_grid(GRID_STEP_COUNT)), norm
                )
            _draw_samples(
                axes,
                projection,
                round_samples,
                data,
                [sample.cohesive_energy_ev for sample in round_samples],
            )
    for axes in grid.flat[len(rounds) * len(projections) :]:
        axes.set_axis_off()
    if heatmap:
        figure.colorbar(
            heatmap,
            ax=grid,
            shrink=0.7,
            label="Predicted cohesive energy (eV/atom)",
            extend="min",
        )
    return style.add_title_and_legend(
        figure, "The compositions of each round", data.level, [*grid.flat]
    )


def plot_model_maps(data: ReportData) -> Figure | None:
    if not data.models:
        return None
    projections = get_projections(data.settings.space.elements)
    figure, grid = _create_panels(len(projections), 3, margin_in=1.3)
    actual = [
        (s.cohesive_energy_ev, s.density_per_a3, s.hardness_gpa) for s in data.best_per_composition
    ]
    for projection, row in zip(projections, grid, strict=True):
        means, stds = data.models.predict(projection.build_grid(GRID_STEP_COUNT))
        for column, axes in enumerate(row):
            norm = Normalize(*_compute_color_range(data.training_set.targets[:, column]))
            _draw_frame(axes, projection, "", column)
            heatmap = _draw_predictions(axes, projection, means[:, column], stds[:, column], norm)
            _draw_samples(
                axes,
                projection,
                data.best_per_composition,
                data,
                [values[column] for values in actual],
            )
            if heatmap and projection == projections[-1]:
                label = style.TARGET_LABELS[column]
                figure.colorbar(
                    heatmap, ax=axes, location="bottom", shrink=0.8, label=label, extend="min"
                )
    title = f"Predictions ({data.settings.learning.model}) from {len(actual)} compositions"
    return style.add_title_and_legend(figure, title, data.level, [*grid.flat])


def plot_hull(data: ReportData) -> Figure | None:
    """Plot the energy above the hull of each composition's lowest sample."""
    samples = [sample for sample in data.samples if sample.energy_above_hull_ev is not None]
    samples.sort(key=lambda sample: sample.energy_above_hull_ev or 0, reverse=True)
    samples = list({sample.reduced_formula: sample for sample in samples}.values())
    if not samples:
        return None
    settings, projections = data.settings, get_projections(data.settings.space.elements)
    figure, (row,) = _create_panels(
        1, len(projections), side_in=5.2 if len(projections) == 1 else 3.6
    )
    energies_ev = np.array([sample.energy_above_hull_ev for sample in samples])
    max_error_ev = settings.discovery.max_energy_error_ev
    is_uncertain = np.array([(sample.energy_error_ev or 0) > max_error_ev for sample in samples])
    fractions = get_fraction_matrix([sample.formula for sample in samples], settings)
    phases = select_reference_phases(parse_formula("".join(settings.space.elements))).values()
    phase_formulas = sorted({reduce_formula(phase.formula) for phase in phases})
    label = "Energy above the hull (eV/atom)"
    series = ("sample", "o", ~is_uncertain), ("unreliable sample", "^", is_uncertain)
    for projection, axes in zip(projections, row, strict=True):
        _draw_frame(axes, projection, "", 0, is_shaded=False)
        for name, marker, mask in series:
            indices = np.flatnonzero(mask & projection.select_inside(fractions))
            if not indices.size:
                continue
            indices = indices[np.argsort(-energies_ev[indices])]
            x, y = projection.project_fractions(fractions[indices]).T
            is_dense = len(x) > style.RASTERIZE_THRESHOLD
            points = axes.scatter(
                x,
                energies_ev[indices] if projection.is_line else y,
                8 if is_dense else 30,
                c=energies_ev[indices],
                norm=Normalize(0, MAX_HULL_COLOR_EV),
                cmap="viridis_r",
                marker=marker,
                label=name,
                clip_on=False,
                rasterized=is_dense,
            )
        _draw_phases(
            axes, projection, phase_formulas, get_fraction_matrix(phase_formulas, settings)
        )
        if projection.is_line:
            axes.set_ylabel(label)
            axes.axhline(0, color="black", linewidth=0.8)
    if not projections[0].is_line:
        figure.colorbar(points, ax=row, shrink=0.7, label=label, extend="both")
    return style.add_title_and_legend(figure, "Stability", data.level, row)


def _draw_phases(
    axes: Any, projection: Projection, formulas: Sequence[str], fractions: np.ndarray
) -> None:
    marker_style = {"marker": "s", "facecolors": "none", "edgecolors": "black", "clip_on": False}
    for index in np.flatnonzero(projection.select_inside(fractions)).tolist():
        (point,) = projection.project_fractions(fractions[[index]])
        axes.scatter(*point, 70, label="reference phase", zorder=4, **marker_style)
        if fractions[index].max() < 1:  # the corners already have labels
            offset, alignment = ((-9, 3), "right") if point[0] < 0.5 else ((9, 3), "left")
            label = format_subscripts(formulas[index])
            axes.annotate(label, point, offset, textcoords="offset points", ha=alignment, size=8)


def _compute_color_range(values: np.ndarray) -> tuple[float, float]:
    """Omit the lowest values, of molecules, which would give all solids one color."""
    return np.quantile(values, 0.07), values.max() + 1e-6


def _create_panels(
    row_count: int, column_count: int, side_in: float = 3.5, margin_in: float = 0.8
) -> tuple[Figure, Any]:
    size = max(6.4, side_in * column_count + 0.8), 0.9 * side_in * row_count + margin_in
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def _draw_frame(
    axes: Any, projection: Projection, title: str, target_index: int, *, is_shaded: bool = True
) -> None:
    if projection.section_axis is not None:
        title += f"\n{projection.name}"
        if is_shaded:
            title += f", shaded at {100 * SECTION_FRACTIONS[projection.section]:g} %"
    axes.set_title(title.strip(), fontsize=9)
    if projection.is_line:
        x_label = f"Atomic fraction of {projection.elements[1]} in {'-'.join(projection.elements)}"
        axes.set(xlim=(0, 1), xlabel=x_label, ylabel=style.TARGET_LABELS[target_index])
        return
    axes.set(aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.1, 0.98))
    axes.set_axis_off()
    axes.fill(*CORNERS.T, fill=False, linewidth=0.8, zorder=2)
    center = CORNERS.mean(0)
    for element, corner, other in zip(
        projection.corners, CORNERS, np.roll(CORNERS, 1, 0), strict=True
    ):
        position = center + 1.13 * (corner - center)
        axes.text(*position, element, ha="center", va="center", fontsize=12, fontweight="bold")
        outward = (corner + other) / 2 - center
        ticks = np.linspace(corner, other, 6)[1:-1, None] + [[0], [0.06]] * outward
        axes.plot(*ticks.T, color="black", linewidth=0.6)


def _draw_predictions(
    axes: Any, projection: Projection, values: np.ndarray, stds: np.ndarray, norm: Normalize
) -> Any:
    """Return the mappable for a color bar, or None for a line."""
    x, y = projection.project_fractions(projection.build_grid(GRID_STEP_COUNT)).T
    if projection.is_line:
        axes.plot(x, values, color=style.BLUE, label="predicted")
        band_style = {
            "color": style.SKY_BLUE,
            "alpha": 0.3,
            "linewidth": 0,
            "label": "± standard deviation",
        }
        axes.fill_between(x, (values - stds).clip(0), values + stds, **band_style)
        return None
    return axes.tripcolor(x, y, values, shading="gouraud", norm=norm, rasterized=True)


def _draw_samples(
    axes: Any,
    projection: Projection,
    samples: Sequence[Sample],
    data: ReportData,
    values: Sequence[Any],
) -> None:
    """On a line, `values` are the y coordinates."""
    fractions = get_fraction_matrix([sample.formula for sample in samples], data.settings)
    categories = np.array([classify_sample(sample) for sample in samples])
    for category in style.MARKERS:
        mask = (categories == category) & projection.select_inside(fractions)
        if mask.any():
            x, y = projection.project_fractions(fractions[mask]).T
            y_values = np.array(values, float)[mask] if projection.is_line else y
            axes.scatter(x, y_values, **style.get_marker_style(category, len(samples)))
