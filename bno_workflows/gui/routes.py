"""A campaign's pages: its progress and map, one composition, and its failures."""

import shlex
from typing import Any, NamedTuple

import numpy as np
from flask import Blueprint, Response, abort, redirect, request, send_file
from pymongo.errors import PyMongoError
from werkzeug.exceptions import NotFound

from bno_workflows.campaign.session import Campaign
from bno_workflows.campaign.status import get_live_status
from bno_workflows.composition.formula import (
    format_formula,
    get_atomic_fractions,
    parse_formula,
    reduce_formula,
)
from bno_workflows.errors import BnoError
from bno_workflows.launchpad.failures import find_failures
from bno_workflows.launchpad.state import count_fireworks
from bno_workflows.properties.ranking import (
    classify_sample,
    rank_samples,
    select_best_per_composition,
    select_distinct_crystals,
)
from bno_workflows.report.ball_and_stick import BallAndStickModel
from bno_workflows.report.columns import get_display_name
from bno_workflows.report.exports import SUFFIXES, serialize_results
from bno_workflows.report.projections import TRIANGLE_HEIGHT, Projection, get_projections
from bno_workflows.report.templates import render_template
from bno_workflows.store.queries import count_samples_by_level, select_level
from bno_workflows.structure.crystal import Crystal

MAX_ROW_COUNT = 100
MAX_VIEWER_COUNT = 6
MAP_WIDTH = 600
_CIRCLE = "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0"
# Later categories are drawn on top.
_SHAPES = {
    "pending": _CIRCLE,
    "unstable": "M-4-4H4V4H-4Z",
    "failed": "M0-6L6 5H-6Z",
    "stable": _CIRCLE,
    "finalist": "M0-6L6 0L0 6L-6 0Z",
    "known": "M0-7L6-3.5V3.5L0 7L-6 3.5V-3.5Z",
    "discovery": "M0-9L2.3-3L8.6-2.8L3.6 1.2L5.3 7.3L0 3.8L-5.3 7.3L-3.6 1.2L-8.6-2.8L-2.3-3Z",
}
_DOWNLOAD_SUFFIXES = {name: suffix for name, suffix in SUFFIXES.items() if name != "latex"}


class Point(NamedTuple):
    formula: str
    category: str
    title: str
    x: float = 0
    y: float = 0


def create_campaign_blueprint(campaign: Campaign) -> Blueprint:
    directory, launchpad, store = campaign.directory, campaign.launchpad, campaign.store
    blueprint, campaign_level = Blueprint("campaign", __name__), store.levels["properties"]

    @blueprint.get("/")
    def show_overview() -> str:
        sample_counts = count_samples_by_level(store)
        if store.get_rounds() or not sample_counts:  # it has a map before it has samples
            sample_counts.setdefault(campaign_level, 0)
        level = select_level(store, sample_counts, request.args.get("level"))
        summaries = store.get_summaries(level=level)
        crystals = select_distinct_crystals(summaries)
        finalists = [s for s in crystals if (s.finalist or s.discovery) and not s.known_phase]
        known_phases = [summary for summary in crystals if summary.known_phase]
        points = {}
        if level == campaign_level:
            for composition in store.get_compositions(state={"$ne": "done"}):
                formula = composition.formula
                points[formula] = Point(formula, composition.state, formula)
        points |= {s.formula: _create_point(s) for s in select_best_per_composition(summaries)}
        return render_template(
            "campaign.html",
            settings=store.settings,
            status=get_live_status(campaign),
            levels=sorted(sample_counts),
            level=level,
            maps=[
                (projection, _project_points(projection, list(points.values())))
                for projection in get_projections(store.settings.space.elements)
            ],
            shapes=_SHAPES,
            finalists=store.load_full_samples(finalists[:MAX_ROW_COUNT]),
            finalist_count=len(finalists),
            known_phases=store.load_full_samples(known_phases),
            links={s.name: f"{s.formula}/#sample-{s.repeat}" for s in finalists + known_phases},
        )

    @blueprint.get("/progress")
    def show_progress() -> str:
        return render_template("progress.html", status=get_live_status(campaign))

    @blueprint.get("/find")
    def find_composition() -> Any:
        query = request.args.get("formula", "").strip()
        if named := store.get_summaries(name=query, formula={"$ne": query}):
            query = query if store.get_summaries(formula=query) else named[0].formula
        formula = format_formula(parse_formula(query))
        summaries = rank_samples(store.get_summaries(reduced_formula=reduce_formula(formula)))
        if summaries and formula not in {summary.formula for summary in summaries}:
            formula = summaries[0].formula
        return redirect(f"{formula}/")

    @blueprint.get("/<formula>/")
    def show_composition(formula: str) -> str:
        summaries = rank_samples(store.get_summaries(formula=formula))
        samples = store.load_full_samples(summaries[:MAX_ROW_COUNT])
        composition = next(iter(store.get_compositions(formula=formula)), None)
        jobs = store.get_jobs(formula=formula)
        if not (samples or composition or jobs):
            abort(404, f"The campaign has no cell {formula}.")
        prediction = composition and store.get_prediction(composition.round - 1, formula)
        related = store.get_summaries(reduced_formula=reduce_formula(formula))
        crystals = [(s, Crystal.from_dict(s.structure)) for s in samples if s.structure]
        return render_template(
            "composition.html",
            formula=formula,
            samples=samples,
            composition=composition,
            jobs=jobs,
            other_formulas=sorted({summary.formula for summary in related} - {formula}),
            models=[
                (sample, BallAndStickModel.from_crystal(crystal).to_json_dict())
                for sample, crystal in crystals[:MAX_VIEWER_COUNT]
            ],
            downloads=_DOWNLOAD_SUFFIXES,
            predictions=[prediction] if prediction else [],
            best={s.formula: s for s in select_best_per_composition(samples) if not s.source},
        )

    @blueprint.get("/<formula>/<int(max=999999999):repeat>.<suffix>")
    def download_sample(formula: str, repeat: int, suffix: str) -> Response:
        formats = [name for name, value in _DOWNLOAD_SUFFIXES.items() if value == f".{suffix}"]
        samples = store.get_samples(formula=formula, repeat=repeat)
        text = serialize_results(samples, formats[0]) if formats and samples else ""
        if not text:
            abort(404, "There is no such file.")
        file_name = f"{get_display_name(samples[0])}.{suffix}"
        headers = {"Content-Disposition": f"attachment; filename={file_name}"}
        return Response(text, headers=headers, mimetype="text/plain")

    @blueprint.get("/failures")
    def show_failures() -> str:
        return render_template(
            "failures.html",
            failures=find_failures(launchpad, campaign.firework_filter, MAX_ROW_COUNT),
            count=count_fireworks(launchpad, campaign.firework_filter, ["FIZZLED"]),
            cd_command=f"cd {shlex.quote(str(directory.path))}",
            status=get_live_status(campaign),
        )

    @blueprint.get("/report")
    def show_report() -> Response:
        path = directory.results / "report.html"
        if not path.exists():
            abort(404, "There is no report yet. `bno report` makes one.")
        return send_file(path)

    @blueprint.errorhandler(NotFound)
    @blueprint.errorhandler(BnoError)
    def handle_not_found(error: Exception) -> tuple[str, int]:
        message = getattr(error, "description", error)
        return render_template("message.html", title="Not found", message=message), 404

    @blueprint.errorhandler(PyMongoError)
    def handle_database_error(_: Exception) -> tuple[str, int]:
        message = "The database does not respond."
        return render_template("message.html", title="No database", message=message), 503

    return blueprint


def _create_point(summary: Any) -> Point:
    title = get_display_name(summary)
    if summary.hardness_gpa is not None:
        title += f": {summary.hardness_gpa:.1f} GPa"
    return Point(summary.formula, classify_sample(summary), title)


def _project_points(projection: Projection, points: list[Point]) -> list[Point]:
    """Set SVG coordinates. Of coincident points the best is kept; its page links to the others."""
    if not points:
        return []
    points = sorted(points, key=lambda point: -list(_SHAPES).index(point.category))
    points.reverse()  # the best last
    fractions = np.array([get_atomic_fractions(p.formula, projection.elements) for p in points])
    indices = np.flatnonzero(projection.select_inside(fractions))
    origin = [0, 0 if projection.is_line else TRIANGLE_HEIGHT]
    coordinates = (origin + projection.project_fractions(fractions[indices]) * [1, -1]) * MAP_WIDTH
    index_by_position = dict(zip(map(tuple, coordinates.round(1).tolist()), indices, strict=True))
    return [
        points[index]._replace(x=x, y=y)
        for (x, y), index in sorted(index_by_position.items(), key=lambda item: item[1])
    ]
