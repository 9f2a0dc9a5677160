"""Time one energy, force and stress evaluation through ASE, on one core.

    python benchmarks/force_call.py [--peer-python PYTHON]

PYTHON is an interpreter that has `sevenn` installed; SevenNet-0 is then timed on the same core.
"""

import argparse
import os
import statistics
import subprocess
import time

SECONDS_PER_CASE = 4


def measure_median_ms(calculator, repeats):
    """Time rattled c-BN supercells, whose neighbor counts are typical of a search."""
    import numpy as np
    from ase.build import bulk

    atoms, rng = bulk("BN", "zincblende", 3.62) * repeats, np.random.default_rng(0)
    atoms.calc, ideal_a = calculator, atoms.positions.copy()
    times_ms: list[float] = []
    while len(times_ms) < 10 or sum(times_ms[3:]) < 1000 * SECONDS_PER_CASE:
        atoms.positions = ideal_a + rng.normal(0, 0.02, ideal_a.shape)
        started_s = time.perf_counter()
        atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
        times_ms.append(1000 * (time.perf_counter() - started_s))
    return statistics.median(times_ms[3:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["OMP_NUM_THREADS"] = "1"
    if options.as_peer:
        from sevenn.calculator import SevenNetCalculator

        print(measure_median_ms(SevenNetCalculator("7net-0", device="cpu"), (2, 2, 2)))
        return

    from bno_workflows import BnoCalculator

    bundled_ms = measure_median_ms(BnoCalculator(), (2, 2, 2))
    print(f"bundled potential, 16 atoms: {bundled_ms:.2f} ms")
    if options.peer_python:
        output = subprocess.check_output([options.peer_python, __file__, "--as-peer"], text=True)
        peer_ms = float(output.split()[-1])
        print(f"SevenNet-0, 16 atoms: {peer_ms:.0f} ms, {peer_ms / bundled_ms:.0f} times as long")
    for repeats, atom_count in ((5, 4, 4), 160), ((10, 10, 8), 1600):
        median_ms = measure_median_ms(BnoCalculator(), repeats)
        print(f"bundled potential, {atom_count} atoms: {median_ms:.1f} ms")


if __name__ == "__main__":
    main()
