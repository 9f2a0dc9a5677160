"""The style of all figures. The palette is Okabe and Ito's, for color-blind readers."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
SKY_BLUE = "#56b4e9"
GRAY = "#777777"
RC_PARAMS: Any = {
    "text.parse_math": False,  # user-defined names may contain dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}
TARGET_LABELS = ("Cohesive energy (eV/atom)", "Density (atoms/Å³)", "Hardness (GPa)")
MARKERS: dict[str, dict[str, Any]] = {
    "unstable": {"marker": "x", "color": RED, "s": 14, "linewidths": 0.9},
    "stable": {"marker": "o", "color": "white", "edgecolors": "black", "s": 12, "linewidths": 0.5},
    "finalist": {
        "marker": "D",
        "color": SKY_BLUE,
        "edgecolors": "black",
        "s": 12,
        "linewidths": 0.5,
    },
    "known": {"marker": "h", "color": ORANGE, "edgecolors": "black", "s": 26, "linewidths": 0.5},
    "discovery": {"marker": "*", "color": RED, "edgecolors": "black", "s": 48, "linewidths": 0.4},
}
CATEGORY_LABELS = {"unstable": "elastically unstable", "known": "known phase"}
CHARACTERS_PER_INCH = 11
RASTERIZE_THRESHOLD = 1500  # more points than this are drawn smaller, and as an image in a PDF


def get_marker_style(category: str, point_count: int) -> dict[str, Any]:
    label = CATEGORY_LABELS.get(category, category)
    style: dict[str, Any] = MARKERS[category] | {"label": label, "zorder": 3, "clip_on": False}
    if point_count > RASTERIZE_THRESHOLD:
        style |= {"s": style["s"] / 5, "linewidths": style["linewidths"] / 3, "rasterized": True}
    return style


def add_title_and_legend(
    figure: Figure, title: str, level: str, legend_axes: Sequence[Any] = ()
) -> Figure:
    width = int(CHARACTERS_PER_INCH * figure.get_figwidth())
    figure.suptitle(textwrap.fill(f"{title}, at level {level}", width), fontsize=11)
    handles = {
        label: handle
        for axes in legend_axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles))
    return figure
