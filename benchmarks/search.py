"""Measure the CPU time to reach reference structures, against ase-ga and PyXtal.

    python benchmarks/search.py [--tools ours ase-ga pyxtal] [--seeds 10] [--limit 15] [--cases ...]

All tools run on one core with the bundled potential at 15 GPa. A run succeeds when it has a valid
structure at most 5 meV/atom above the reference enthalpy. Runs are appended to results/search.csv,
so the command is resumable; `--seeds 0` only prints the table.
"""

import argparse
import csv
import signal
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from bno_workflows.utils.resources import limit_thread_count

BENCHMARK_DIRECTORY = Path(__file__).parent
RUNS_PATH = BENCHMARK_DIRECTORY / "results/search.csv"
PRESSURE_GPA, TOLERANCE_EV = 15.0, 0.005
TOOLS = "ours", "ase-ga", "pyxtal"


def generate_best_enthalpies_ev(tool, numbers, seed, target_ev, calculator):
    """Yield the best enthalpy of each generation (built-in search) or relaxation (other tools)."""
    import peers

    from bno_workflows import BnoCalculator, Settings
    from bno_workflows.composition.formula import format_formula
    from bno_workflows.search.evolution import MAX_EXTRAPOLATION, evolve_structures
    from bno_workflows.structure.crystal import Crystal
    from bno_workflows.structure.validation import satisfies_min_distances

    if tool == "ours":
        formula = format_formula(numbers)
        for repeat in count(1):  # consecutive default searches
            for state in evolve_structures(calculator, formula, Settings().search, [seed, repeat]):
                yield min((candidate.enthalpy_ev for candidate in state.candidates), default=0)
    peer = {"ase-ga": peers.run_ase_ga, "pyxtal": peers.run_pyxtal}[tool]
    for atoms in peer(numbers, BnoCalculator(), PRESSURE_GPA, seed):
        crystal, enthalpy_ev = Crystal.from_ase(atoms), atoms.info["enthalpy_ev"]
        is_spurious = enthalpy_ev < target_ev and not (
            satisfies_min_distances(crystal)
            and calculator.compute_extrapolation(crystal) < MAX_EXTRAPOLATION
        )
        yield 0 if is_spurious else enthalpy_ev


class SearchTimeout(BaseException):
    """Not an Exception, which a search would treat as the failure of one structure."""


def raise_timeout(*_):
    raise SearchTimeout


def time_search(tool, numbers, seed, target_ev, calculator, limit_s):
    """Return the CPU seconds, step count, success flag and enthalpy above the target."""
    started_s, step_count, lowest_ev = time.process_time(), 0, 0
    search = generate_best_enthalpies_ev(tool, numbers, seed, target_ev, calculator)
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, 1.1 * limit_s, 1)  # one step of a peer can take minutes
    with suppress(SearchTimeout, SystemError):  # Numba converts the first into the second
        while lowest_ev >= target_ev and time.process_time() < started_s + limit_s:
            lowest_ev, step_count = min(lowest_ev, next(search)), step_count + 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    above_ev = lowest_ev - target_ev
    return (
        round(time.process_time() - started_s, 2),
        step_count,
        int(above_ev < 0),
        round(above_ev, 3),
    )


def read_runs():
    with RUNS_PATH.open() as file:
        return list(csv.DictReader(file))


def add_runs(cases, tools, seeds, limit_s):
    from bno_workflows.calculators.mlip import MlipCalculator
    from bno_workflows.calculators.relaxation import relax_batch
    from bno_workflows.structure.crystal import Crystal

    calculator, warmed_up_tools = MlipCalculator(), set()
    for seed in range(seeds):
        for case in cases:
            crystal = Crystal.from_ase(case).sort_by_element()[0]
            target_ev = (
                relax_batch(calculator, [crystal], PRESSURE_GPA)[0].enthalpy_ev + TOLERANCE_EV
            )
            for tool in tools:
                key = [case.info["name"], tool, str(seed)]
                if key in ([run["case"], run["tool"], run["seed"]] for run in read_runs()):
                    continue
                if tool not in warmed_up_tools:  # exclude import and compilation time
                    time_search(tool, crystal.numbers.tolist(), 999, -99, calculator, 12)
                    warmed_up_tools.add(tool)
                outcome = time_search(
                    tool, crystal.numbers.tolist(), seed, target_ev, calculator, limit_s
                )
                with RUNS_PATH.open("a") as file:
                    csv.writer(file, lineterminator="\n").writerow([*key, *outcome])


def print_table(cases, limit_s):
    """Print the CPU seconds per success including failed runs, or the total if none succeeded."""
    print("| case | atoms | tuned on | " + " | ".join(TOOLS) + " |")
    for case in cases:
        fields = []
        for tool in TOOLS:
            runs = [r for r in read_runs() if (r["case"], r["tool"]) == (case.info["name"], tool)]
            success_count = sum(
                run["success"] == "1" and float(run["seconds"]) <= limit_s for run in runs
            )
            seconds = sum(min(float(run["seconds"]), limit_s) for run in runs)
            fields.append(
                f"{'' if success_count else '> '}{seconds / (success_count or 1):.3g} "
                f"({success_count:g}/{len(runs)})"
            )
        tuned = "yes" if case.info["tuned"] else "no"
        print(f"| {case.info['name']} | {len(case)} | {tuned} | " + " | ".join(fields) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--limit", type=float, default=15, help="CPU seconds for each run")
    options = parser.parse_args()
    limit_thread_count()
    import ase.io

    frames = ase.io.read(BENCHMARK_DIRECTORY / "references.extxyz", ":")
    selected = [
        case for case in frames if case.info["name"] in (options.cases or [case.info["name"]])
    ]
    add_runs(selected, options.tools, options.seeds, options.limit)
    print_table(selected, options.limit)
