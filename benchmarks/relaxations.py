"""Measure the CPU time of relaxations against ASE, and at ten times the atom count.

    python benchmarks/relaxations.py [STARTS]

Requires `pip install sevenn`. All use the search tolerance at 15 GPa, without early termination.
"""

import sys
import time
from pathlib import Path

from bno_workflows.utils.resources import limit_thread_count

PRESSURE_GPA = 15.0


def measure_warm_seconds(function):
    function()
    started_s = time.process_time()
    function()
    return time.process_time() - started_s


def compare_with_ase(calculator, count):
    import numpy as np
    import peers
    from sevenn.calculator import SevenNetCalculator

    from bno_workflows import BnoCalculator, Settings
    from bno_workflows.calculators.relaxation import COARSE, relax_batch
    from bno_workflows.composition.formula import parse_formula
    from bno_workflows.schemas.search import SearchState
    from bno_workflows.search.offspring import OffspringGenerator

    numbers, rng = np.array(parse_formula("B6N4O3")), np.random.default_rng(0)
    offspring = OffspringGenerator(
        calculator, numbers, Settings().search, SearchState(), rng
    ).generate_offspring([], 28, rng)
    ase_calculators = {"our potential": BnoCalculator(), "SevenNet-0": SevenNetCalculator("7net-0")}
    for origin in "net", "symmetry":
        selected = [start for start in offspring if start.origin == origin][:count]
        starts, symmetries = [c.crystal for c in selected], [c.symmetry for c in selected]
        batched_s = measure_warm_seconds(
            lambda s=starts, k=symmetries: relax_batch(
                calculator, s, PRESSURE_GPA, COARSE, symmetries=k
            )
        )
        print(
            f"{len(starts)} {origin} starts, batched, each {1000 * batched_s / len(starts):.1f} ms"
        )
        for name, ase_calculator in ase_calculators.items():
            ase_calculator.get_potential_energy(starts[0].to_ase())
            started_s = time.process_time()
            for start in starts:
                peers.relax_atoms(start.to_ase(), ase_calculator, PRESSURE_GPA)
            ase_s = time.process_time() - started_s
            print(f"  ASE on {name}: {ase_s / len(starts):.2f} s, {ase_s / batched_s:.0f} times")


def measure_size_scaling(calculator):
    import ase.io
    import numpy as np

    from bno_workflows.calculators.relaxation import COARSE, relax_batch
    from bno_workflows.structure.crystal import Crystal

    frames = ase.io.read(Path(__file__).parent / "references.extxyz", ":")
    small, rng = next(f for f in frames if f.info["name"] == "B9N7O3"), np.random.default_rng(0)
    for atoms, count in (small, 100), (small * (5, 2, 1), 10):
        starts = [Crystal.from_ase(atoms).rattle_atoms(0.1, rng) for _ in range(count)]
        call_s = measure_warm_seconds(lambda s=starts: calculator.evaluate_crystals(s))
        relax_s = measure_warm_seconds(
            lambda s=starts: relax_batch(calculator, s, PRESSURE_GPA, COARSE)
        )
        us_per_atom = 1e6 / (count * len(atoms))
        print(
            f"{len(atoms)} atoms, per atom: a force call {call_s * us_per_atom:.0f} µs, "
            f"a relaxation {relax_s * us_per_atom:.0f} µs"
        )


if __name__ == "__main__":
    limit_thread_count()
    from bno_workflows.calculators.mlip import MlipCalculator

    measure_size_scaling(MlipCalculator())
    compare_with_ase(MlipCalculator(), int(sys.argv[1]) if sys.argv[1:] else 5)
