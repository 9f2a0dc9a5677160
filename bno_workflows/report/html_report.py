"""The report: one self-contained page, and its figures and table as files."""

import io
import re
from base64 import b64encode
from collections.abc import Collection
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bno_workflows.report.columns import get_display_name
from bno_workflows.report.data import ReportData
from bno_workflows.report.exports import format_csv, serialize_results
from bno_workflows.report.figures import composition_maps, diagnostics, finalist, style
from bno_workflows.report.templates import render_template
from bno_workflows.utils.files import write_atomically

DOTS_PER_INCH = 150
MAX_ROW_COUNT = 200
_PLOT_FUNCTIONS = {
    "hardness-stability": diagnostics.plot_hardness_against_stability,
    "hull": composition_maps.plot_hull,
    "rounds": composition_maps.plot_rounds,
    "maps": composition_maps.plot_model_maps,
    "parity": diagnostics.plot_parity,
    "choices": diagnostics.plot_selected_compositions,
    "convergence": diagnostics.plot_convergence,
}


def write_html_report(output_directory: Path, data: ReportData) -> Path:
    figure_directory, report_path = output_directory / "figures", output_directory / "report.html"
    figure_directory.mkdir(parents=True, exist_ok=True)
    images: dict[str, bytes] = {}
    with matplotlib.rc_context(style.RC_PARAMS):
        for name, plot_figure in _PLOT_FUNCTIONS.items():
            if figure := plot_figure(data):
                images[name] = _save_figure(figure, figure_directory / name)
        for entry in data.finalists:
            name = get_display_name(entry.sample)
            peaks = finalist.compute_xray_peaks(entry.displayed_result)
            figure = finalist.plot_finalist(entry, peaks)
            images[name] = _save_figure(figure, figure_directory / name)
            peak_table = format_csv([finalist.Peak._fields, *peaks])
            write_atomically(figure_directory / f"{name}-xray.csv", peak_table.encode(), sync=False)
    if "maps" in images:
        write_atomically(output_directory / "maps.png", images["maps"])
    table = [s for s in data.table_samples if s.finalist or s.verification or s.source]
    for name, file_format in ("table1.csv", "csv"), ("table1.tex", "latex"):
        write_atomically(output_directory / name, serialize_results(table, file_format).encode())
    image_urls = {
        name: f"data:image/png;base64,{b64encode(png).decode()}" for name, png in images.items()
    }
    page = render_template("report.html", data=data, images=image_urls, max_row_count=MAX_ROW_COUNT)
    _delete_stale_figures(report_path, images)
    write_atomically(report_path, page.encode())
    return report_path


def _save_figure(figure: Figure, stem: Path) -> bytes:
    """Write a PDF and a PNG file, and return the PNG."""
    for file_format in "pdf", "png":
        image = io.BytesIO()
        figure.savefig(image, format=file_format, dpi=DOTS_PER_INCH)
        figure.set_layout_engine("none")  # the layout is slow, and the same for both
        write_atomically(stem.with_name(f"{stem.name}.{file_format}"), image.getvalue())
    return image.getvalue()


def _delete_stale_figures(report_path: Path, current_names: Collection[str]) -> None:
    """Only figures that the previous report lists are deleted, so a user's files never are."""
    if not report_path.exists():
        return
    for name in re.findall(r'<figure id="([\w.+-]+)"', report_path.read_text("utf-8", "replace")):
        if name not in current_names:
            for suffix in ".png", ".pdf", "-xray.csv":
                (report_path.parent / "figures" / (name + suffix)).unlink(missing_ok=True)
