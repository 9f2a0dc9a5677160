"""Compare a potential with held-out GPAW labels and with the paper's table.

python benchmarks/accuracy.py [POTENTIAL]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import bno_workflows as bno
from bno_workflows.properties.formation_energy import load_reference_phases
from bno_workflows.training.dataset import LabelSet

TRAINING_DATA = Path(__file__).parents[1] / "training_data"
NEAR_HULL_EV = 0.5
FIELDS = ["density_per_a3", "bulk_modulus_gpa", "shear_modulus_gpa", "hardness_gpa"]
FIELDS += ["cohesive_energy_ev", "formation_energy_ev"]
# Chen, Vohra and Chen, ACS Omega 7, 21035 (2022), table 1.
PAPER = {
    "BN": (0.168, 373, 383, 64, 7.028, 0.0),
    "B5N3O2": (0.151, 286, 257, 42, 6.761, np.nan),
    "B5N3O3": (0.150, 279, 255, 43, 6.935, 0.083),
    "B6N4O2": (0.156, 322, 284, 44, 6.810, np.nan),
    "B6N4O3": (0.155, 292, 268, 45, 6.900, 0.120),
    "B7N5O2": (0.146, 272, 241, 40, 6.776, np.nan),
    "B7N5O3": (0.158, 306, 283, 47, 6.904, 0.117),
    "B9N7O2": (0.161, 330, 296, 46, 6.802, np.nan),
    "B9N7O3": (0.160, 318, 301, 50, 6.926, 0.097),
}


def print_held_out_errors(potential):
    names = "gpaw_held_out", "gpaw", "gpaw_atoms"
    files = [TRAINING_DATA / f"{name}.extxyz" for name in names]
    errors = bno.validate_potential(files[:1], potential)
    above_hull_ev = LabelSet.from_files("gpaw", files).compute_energies_above_hull_ev()[
        : len(errors)
    ]
    near_hull = [
        error for error, ev in zip(errors, above_hull_ev, strict=True) if ev < NEAR_HULL_EV
    ]
    limit_ev = bno.Settings().discovery.max_energy_error_ev
    reliable = [error for error in errors if error.estimate_ev <= limit_ev]
    print("held out              number   meV/atom   eV/Å     GPa")
    for name, subset in {
        "all": errors,
        "near the hull": near_hull,
        "within error limit": reliable,
    }.items():
        magnitudes = [(1000 * abs(e.energy_ev), e.force_ev_per_a, e.stress_gpa) for e in subset]
        print("{:22}{:6}{:11.1f}{:7.3f}{:8.2f}".format(name, len(subset), *np.mean(magnitudes, 0)))


def get_values(result):
    return np.array([getattr(result, field) for field in FIELDS])


def print_paper_comparison(potential):
    """Compare two searched structures per formula, since the paper's are not available."""
    changes = {"calculator": {"potential": potential}, "properties": {"phonons": "none"}}
    settings = bno.Settings().updated(changes | {"search": {"repeats": 6, "structures": 56}})
    (cubic,) = bno.evaluate_structures([load_reference_phases()["c-BN"]], settings)
    shift_ev = cubic.cohesive_energy_ev - PAPER["BN"][4]
    values_by_formula = {"BN": [get_values(cubic)]}
    for formula in list(PAPER)[1:]:
        results = bno.search_composition(formula, settings, top=30)
        values_by_formula[formula] = [
            get_values(result) for result in results if result.hardness_gpa
        ]

    def compute_distance(actual, expected):  # excludes the properties under test
        return np.hypot(
            (actual[0] - expected[0]) / 0.001, (actual[4] - shift_ev - expected[4]) / 0.01
        )

    rules = {
        "most stable network": lambda actual, expected: -actual[4],
        "closest to the paper's": compute_distance,
    }
    for name, rule in rules.items():
        print(f"\n{name}: density, K, G, H, cohesive and formation energy")
        actual = np.array(
            [min(values_by_formula[f], key=partial(rule, expected=PAPER[f])) for f in PAPER]
        )
        for formula, row in zip(PAPER, actual, strict=True):
            print("{:8}{:8.4f}{:6.0f}{:6.0f}{:6.1f}{:8.3f}{:8.3f}".format(formula, *row))
        expected = np.array(list(PAPER.values()))
        deviations = np.abs(actual - expected - [0, 0, 0, 0, shift_ev, 0])
        density, bulk, shear = 100 * (deviations[:, :3] / expected[:, :3]).mean(0)
        print(
            f"mean deviation: density {density:.2f} %, K {bulk:.1f} %, G {shear:.1f} %, "
            f"H {deviations[:, 3].mean():.1f} GPa (worst {deviations[:, 3].max():.1f}), cohesive "
            f"{1000 * deviations[:, 4].mean():.0f} meV after a shift of {1000 * shift_ev:.0f}, "
            f"formation {1000 * np.nanmean(deviations[:, 5]):.0f} meV"
        )


if __name__ == "__main__":
    potential_path = str(Path(sys.argv[1]).resolve()) if sys.argv[1:] else None
    print_held_out_errors(potential_path)
    print_paper_comparison(potential_path)
