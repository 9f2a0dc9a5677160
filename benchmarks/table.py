"""Search every allowed B-N-O composition once with the default settings.

    python benchmarks/table.py [--part 0/1]

Missing rows are appended to results/table.csv, so it is resumable and parts can run in parallel.
"""

import argparse
import csv
import random
from pathlib import Path

from bno_workflows.utils.resources import limit_thread_count

TABLE_PATH = Path(__file__).parent / "results/table.csv"
COLUMNS = [
    "formula",
    "reduced_formula",
    "level",
    "space_group",
    "dimensionality",
    "elastically_stable",
    "cohesive_energy_ev",
    "formation_energy_ev",
    "density_per_a3",
    "hardness_gpa",
    "energy_error_ev",
    "finalist",
    "discovery",
]


def read_table():
    from bno_workflows.schemas.samples import Sample

    with TABLE_PATH.open() as file:
        rows = ({key: value for key, value in row.items() if value} for row in csv.DictReader(file))
        return {
            row["formula"]: Sample.model_validate(row | {"round": 0, "repeat": 1}) for row in rows
        }


def add_missing_rows(part_index, part_count):
    from bno_workflows import Settings
    from bno_workflows.calculators.factory import create_calculator
    from bno_workflows.properties import pipeline
    from bno_workflows.schemas.search import SearchState
    from bno_workflows.search.backends import run_sample_search

    settings = Settings().updated({"properties": {"phonons": "finalists"}})
    calculator = create_calculator(settings.calculator)
    formulas = settings.space.get_allowed_formulas()
    random.Random(0).shuffle(formulas)  # makes a partial table an unbiased sample
    if not TABLE_PATH.exists():
        TABLE_PATH.write_text(",".join(COLUMNS) + "\n")
    for formula in formulas[part_index::part_count]:
        if formula in read_table():
            continue
        *_, state = run_sample_search(calculator, formula, 1, settings, SearchState())
        result = pipeline.create_empty_result(calculator, formula, settings)
        if state.candidates:
            best = state.candidates[state.chosen]
            result = pipeline.relax_candidate(calculator, best, calculator.level, None, settings)
        result = pipeline.add_elasticity(calculator, result, settings)
        values = pipeline.add_phonons(calculator, result, settings).model_dump()
        row = (round(v, 4) if isinstance(v, float) else v for v in map(values.get, COLUMNS))
        with TABLE_PATH.open("a") as file:
            csv.writer(file, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", default="0/1")
    limit_thread_count()
    add_missing_rows(*map(int, parser.parse_args().part.split("/")))
