"""One finalist's sheet: its structure, spectra, X-ray pattern and searches."""

import warnings
from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from bno_workflows.report.ball_and_stick import BallAndStickModel, get_element_color
from bno_workflows.report.columns import format_number, format_subscripts, get_display_name
from bno_workflows.report.data import Finalist
from bno_workflows.report.figures import style
from bno_workflows.schemas.results import PhononDos, Result
from bno_workflows.schemas.verification import ElectronicStructure
from bno_workflows.structure.crystal import Crystal

ANGLES_DEG = (10, 100)
MAX_PEAK_LABEL_COUNT = 5
MAX_PLANE_DISTANCE_A = 0.6
_TILT = Rotation.from_euler("yx", [5, 4], degrees=True).as_matrix()


class Peak(NamedTuple):
    two_theta_deg: float
    intensity: float
    spacing_a: float
    hkl: str


def compute_xray_peaks(result: Result) -> list[Peak]:
    """Compute the powder pattern for Cu Kα, indexed in the cell of `result`."""
    from pymatgen.analysis.diffraction.xrd import XRDCalculator  # slow to load

    with warnings.catch_warnings(action="ignore"):
        calculator = XRDCalculator("CuKa")
        pattern = calculator.get_pattern(result.to_pymatgen(), two_theta_range=ANGLES_DEG)
    indices = (" ".join(map(str, families[0]["hkl"])) for families in pattern.hkls)
    return [Peak(*row) for row in zip(pattern.x, pattern.y, pattern.d_hkls, indices, strict=True)]


def plot_finalist(finalist: Finalist, peaks: list[Peak]) -> Figure:
    sample, result = finalist.sample, finalist.displayed_result
    crystal = Crystal.from_dict(result.structure or {})
    model = BallAndStickModel.from_crystal(crystal)
    panels: list[tuple[str, Callable[[Any], None]]] = [
        (f"Structure, {result.level}", partial(_draw_structure, model)),
        (f"Powder X-ray pattern, {result.level}", partial(_draw_xray_pattern, peaks)),
    ]
    phonon_result = result if result.phonon_dos else sample
    if dos := phonon_result.phonon_dos:
        panels.append((f"Phonons, {phonon_result.level}", partial(_draw_phonon_dos, dos)))
    if finalist.electronic:
        panels.append(
            (f"Electrons, {result.level}", partial(_draw_electronic_dos, finalist.electronic))
        )
        title = f"Valence band maximum, {result.level}"
        panels.append((title, partial(_draw_band_top, finalist.electronic, crystal)))
    if finalist.search_progress:
        panels.append(
            (f"Searches, {sample.search_level}", partial(_draw_search_progress, finalist))
        )
    column_count = 3 if len(panels) > 4 else 2
    row_count = ceil(len(panels) / column_count)
    figure = Figure((4.2 * column_count, 3.3 * row_count + 0.5))
    # Fixed margins, since an automatic layout takes longer than the drawing.
    margins = {
        "left": 0.19 / column_count,
        "right": 0.97,
        "top": 1 - 0.22 / row_count,
        "bottom": 0.14 / row_count,
    }
    grid = figure.add_gridspec(row_count, column_count, wspace=0.3, hspace=0.38, **margins)
    for index, (title, draw_panel) in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        draw_panel(axes)
        axes.set_title(title, fontsize=9)
    hardness_result = result if result.hardness_gpa is not None else sample
    hardness = f"hardness {format_number(hardness_result.hardness_gpa, '.1f')} GPa"
    title = f"{format_subscripts(get_display_name(sample))}, {result.space_group}: {hardness}"
    return style.add_title_and_legend(figure, title, hardness_result.level)


def _draw_structure(model: BallAndStickModel, axes: Any) -> None:
    atoms_a, vacancies_a, edges_a = (
        points_a @ _TILT.T for points_a in (model.positions_a, model.vacancies_a, model.edges_a)
    )
    axes.add_collection(
        LineCollection([*edges_a[..., :2]], colors="black", linewidths=0.6, zorder=3)
    )
    axes.add_collection(
        LineCollection([*atoms_a[model.bonds][..., :2]], colors="#999999", zorder=1)
    )
    order = np.argsort(atoms_a[:, 2])
    size = min(90, 9000 / np.ptp(atoms_a[:, :2], axis=0).max() ** 2)
    atom_style = {"edgecolors": "white", "linewidths": 0.4, "zorder": 2}
    axes.scatter(*atoms_a[order, :2].T, size, [model.colors[i] for i in order], **atom_style)
    for element, color in dict(zip(model.elements, model.colors, strict=True)).items():
        axes.scatter([], [], 40, color, label=element)
    if len(vacancies_a):
        vacancy_style = {
            "facecolors": "none",
            "edgecolors": "black",
            "linestyles": "--",
            "linewidths": 0.8,
        }
        axes.scatter(*vacancies_a[:, :2].T, 1.3 * size, label="vacancy", zorder=2, **vacancy_style)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, handletextpad=0, columnspacing=1
    )


def _draw_xray_pattern(peaks: list[Peak], axes: Any) -> None:
    axes.vlines([p.two_theta_deg for p in peaks], 0, [p.intensity for p in peaks], style.BLUE)
    labeled_deg: list[float] = []
    for peak in sorted(peaks, key=lambda peak: -peak.intensity):
        if len(labeled_deg) < MAX_PEAK_LABEL_COUNT and all(
            abs(peak.two_theta_deg - x) > 5 for x in labeled_deg
        ):
            labeled_deg.append(peak.two_theta_deg)
            axes.text(
                peak.two_theta_deg, peak.intensity + 2, peak.hkl, rotation=90, ha="center", size=7
            )
    axes.set(
        xlim=ANGLES_DEG,
        ylim=(0, 122),
        xlabel="2θ, Cu Kα (°)",
        ylabel="Intensity (% of the strongest)",
    )


def _draw_phonon_dos(dos: PhononDos, axes: Any) -> None:
    frequencies_thz, states = dos.frequencies_thz, dos.states_per_thz_atom
    axes.fill_between(frequencies_thz, states, color=style.SKY_BLUE, edgecolor=style.BLUE)
    axes.set(xlabel="Frequency (THz)", ylabel="States per THz and atom", ylim=(0, None))


def _draw_electronic_dos(electronic: ElectronicStructure, axes: Any) -> None:
    dos = electronic.dos
    axes.fill_between(dos.energies_ev, dos.states_per_ev_atom, color="#dddddd", label="total")
    for name, states in dos.projected_per_ev_atom.items():
        element, orbital = name.split()
        if orbital != "d" or max(states) > 0.05 * max(dos.states_per_ev_atom):
            line_style = {
                "color": get_element_color(atomic_numbers[element]),
                "linewidth": 1,
                "label": name,
            }
            axes.plot(
                dos.energies_ev, states, {"s": "--", "p": "-", "d": ":"}[orbital], **line_style
            )
    gaps = f"PBE gap {electronic.pbe_gap_ev:.2f} eV"
    if electronic.mbj_gap_ev is not None:
        gaps += f", mBJ {electronic.mbj_gap_ev:.2f} eV"
    axes.legend(
        title=gaps,
        ncols=4,
        loc="upper center",
        columnspacing=0.8,
        handlelength=1.4,
        title_fontsize=8,
    )
    axes.set(xlabel="Energy from the valence band maximum (eV)", ylabel="States per eV and atom")
    axes.set_ylim(0, 1.45 * max(dos.states_per_ev_atom))


def _draw_band_top(electronic: ElectronicStructure, crystal: Crystal, axes: Any) -> None:
    """Draw the lattice plane of the two longest edges through the density's maximum."""
    order = np.argsort(-np.linalg.norm(crystal.cell_a, axis=1), kind="stable")
    density = np.transpose(electronic.band_top_density_per_a3 or [], order)
    plane_index = np.unravel_index(density.argmax(), density.shape)[2]
    section = np.tile(density[:, :, plane_index], (2, 2))
    rotation = np.linalg.qr(crystal.cell_a[order].T)[0]
    cell_a = crystal.cell_a[order] @ rotation
    origin_a = plane_index / density.shape[2] * cell_a[2]
    grid_a = np.moveaxis(np.indices(section.shape), 0, -1) / density.shape[:2] @ cell_a[:2, :2]
    heatmap = axes.pcolormesh(
        *grid_a.transpose(2, 0, 1), section, shading="gouraud", cmap="Greys", rasterized=True
    )
    shifts_a = (np.indices((6, 6, 3)).reshape(3, -1).T - [2, 2, 1]) @ cell_a - origin_a
    for z in np.unique(crystal.numbers):
        atoms_a = shifts_a[:, None] + crystal.positions_a[crystal.numbers == z] @ rotation
        atoms_a = atoms_a.reshape(-1, 3)
        coordinates = atoms_a[:, :2] @ np.linalg.inv(cell_a[:2, :2])
        is_visible = (np.abs(atoms_a[:, 2]) < MAX_PLANE_DISTANCE_A) & (
            np.abs(coordinates - 1) < 1.01
        ).all(1)
        if is_visible.any():
            color, label = get_element_color(z), chemical_symbols[z]
            axes.scatter(*atoms_a[is_visible, :2].T, 18, color, label=label, edgecolors="white")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper center", ncols=4, handletextpad=0, borderaxespad=0)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel="x (Å)", ylabel="y (Å)")
    axes.figure.colorbar(heatmap, ax=axes, label="Electrons per Å³", pad=0.02)


def _draw_search_progress(finalist: Finalist, axes: Any) -> None:
    searches = finalist.search_progress
    min_enthalpy_ev = min(ev for progress in searches.values() for _, ev in progress)
    for repeat, progress in searches.items():
        structure_counts, enthalpies_ev = np.transpose(progress)
        color, line_format = (style.BLUE, "o-") if repeat % 2 else (style.ORANGE, "s--")
        line_style = {"color": color, "label": f"search {repeat}", "where": "post", "markersize": 3}
        excess_mev = 1000 * (enthalpies_ev - min_enthalpy_ev)
        axes.step(structure_counts, excess_mev, line_format, **line_style)
    axes.set(
        xlabel="Structures evaluated", ylabel="Enthalpy above the lowest (meV/atom)", xlim=(0, None)
    )
    axes.set_ylim(-1, max(10, axes.get_ylim()[1]))
    axes.legend()
