"""Time GPAW with the fast and the standard solver, on the same frames and tolerances.

python benchmarks/gpaw_solver.py
"""

import json
import time
from pathlib import Path

import ase.io
import numpy as np

from bno_workflows.calculators.gpaw import run_gpaw
from bno_workflows.utils.conda_install import GPAW_SERIES, find_gpaw_python

HELD_OUT = Path(__file__).parents[1] / "training_data/gpaw_held_out.extxyz"


def time_solver(atoms, use_standard_solver):
    request = {
        "series": GPAW_SERIES,
        "job": "forces",
        "cutoff_ev": 800,
        "numbers": atoms.numbers.tolist(),
        "cell_a": atoms.cell.tolist(),
        "grid_cell_a": atoms.cell.tolist(),
        "positions_a": atoms.positions.tolist(),
        "mesh": np.ceil(2 * np.pi * atoms.cell.reciprocal().lengths() / 0.5).astype(int).tolist(),
        "tight": False,
        "stock": use_standard_solver,
    }
    started_s = time.perf_counter()
    response = json.loads(run_gpaw(json.dumps(request)))
    return response, time.perf_counter() - started_s


def main():
    find_gpaw_python()
    frames = ase.io.read(HELD_OUT, ":")
    print("formula     fast s standard s   energy difference meV/atom")
    for atom_count in 8, 10:
        atoms = [frame for frame in frames if len(frame) == atom_count][-1]
        (fast, fast_s), (standard, standard_s) = time_solver(atoms, False), time_solver(atoms, True)
        difference_ev = fast["energy_ev"] - standard["energy_ev"] if standard else np.nan
        print(
            f"{atoms.symbols!s:10}{fast_s:8.1f}{standard_s:11.1f}"
            f"{1000 * difference_ev / atom_count:14.3f}"
        )


if __name__ == "__main__":
    main()
