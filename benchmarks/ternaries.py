"""Count how often a default `bno search` reaches the cohesive energies of the paper's ternaries.

    python benchmarks/ternaries.py [SEEDS [FORMULA...]]

Only 3D networks count, since layered structures are trivially lower. Energies are relative to c-BN,
with the potential's mean error near the hull as the tolerance.
"""

import sys

from bno_workflows.utils.resources import limit_thread_count

POTENTIAL_ERROR_EV = 0.019


def main(seed_count=10, *formulas):
    from accuracy import PAPER

    import bno_workflows as bno
    from bno_workflows.properties.formation_energy import load_reference_phases

    settings = bno.Settings().updated({"properties": {"phonons": "none"}})
    (cubic,) = bno.evaluate_structures([load_reference_phases()["c-BN"]], settings)
    shift_ev = cubic.cohesive_energy_ev - PAPER["BN"][4]
    for formula in formulas or list(PAPER)[1:]:
        gains_mev = []
        for seed in range(int(seed_count)):
            results = bno.search_composition(formula, settings.updated({"seed": seed}))
            best_ev = max(
                (r.cohesive_energy_ev for r in results if r.dimensionality == 3), default=0
            )
            gains_mev.append(round(1000 * (best_ev - shift_ev - PAPER[formula][4])))
        success_count = sum(gain >= -1000 * POTENTIAL_ERROR_EV for gain in gains_mev)
        print(
            f"{formula}: {success_count} of {seed_count}; meV/atom more stable: {gains_mev}",
            flush=True,
        )


if __name__ == "__main__":
    limit_thread_count()
    main(*sys.argv[1:])
