"""Compute K and G of reference phases with a potential and with GPAW (about ten minutes).

python benchmarks/reference_moduli.py [POTENTIAL]

To save evaluations, the potential relaxes the ions at each strain and also gives the stress change
due to GPAW's residual forces. The remaining error is of second order.
"""

import sys
from functools import partial

import numpy as np
from ase import Atoms
from ase.constraints import FixCom
from ase.optimize import BFGS
from ase.units import GPa

import bno_workflows as bno
from bno_workflows.calculators.gpaw import GpawCalculator
from bno_workflows.config.settings import GpawSettings
from bno_workflows.properties.finite_differences import TOLERANCE_A, SymmetryReducedDifferences
from bno_workflows.properties.formation_energy import load_reference_phases
from bno_workflows.properties.mechanics import compute_hill_moduli
from bno_workflows.properties.verification import get_starting_cell
from bno_workflows.structure.crystal import VOIGT_STRAINS, Crystal

STRAIN = 0.01
# The Pmm2 stacking of B, N and two C along diamond's [001].
BC2N = Atoms(
    "BNC2",
    cell=[2.53, 2.56, 3.63],
    scaled_positions=[(0, 0, 0), (0.5, 0, 0.25), (0.5, 0.5, 0.5), (0, 0.5, 0.75)],
    pbc=True,
)


class BiasedForceCalculator(bno.BnoCalculator):
    extra_forces = 0.0

    def calculate(self, *arguments):
        super().calculate(*arguments)
        self.results["forces"] = self.results["forces"] + self.extra_forces


def compute_relaxed_stress(atoms):
    BFGS(atoms, logfile=None).run(fmax=5e-4, steps=200)
    return atoms.get_stress(voigt=False)


def compute_responses(crystal, potential, strains):
    gpaw = GpawCalculator(GpawSettings()).fix_grids(crystal)
    responses = np.zeros_like(strains)
    for strain, response in zip(strains, responses, strict=True):
        atoms = crystal.to_ase()
        atoms.set_cell(crystal.cell_a @ (np.eye(3) + strain[-3:]), scale_atoms=True)
        atoms.calc, atoms.constraints = BiasedForceCalculator(potential), FixCom()
        initial_stress = compute_relaxed_stress(atoms)
        _, (forces,), (stress,) = gpaw.evaluate_crystals([Crystal.from_ase(atoms)])
        atoms.calc = BiasedForceCalculator(potential)
        atoms.calc.extra_forces = forces - forces.mean(0)
        response[-3:] = stress + compute_relaxed_stress(atoms) - initial_stress
    return responses


def main(potential=None):
    changes = {"calculator": {"potential": potential}, "properties": {"phonons": "none"}}
    phases = {
        name: load_reference_phases()[name] for name in ("diamond", "alpha-B12", "B6O", "B4C")
    }
    print("phase       K MLIP / GPAW   G MLIP / GPAW")
    for name, phase in (phases | {"BC2N": BC2N}).items():
        (result,) = bno.evaluate_structures([phase], bno.Settings().updated(changes))
        crystal = get_starting_cell(result)
        symmetry = SymmetryReducedDifferences(crystal, TOLERANCE_A)
        derivatives = symmetry.compute_central_differences(
            partial(compute_responses, crystal, potential), STRAIN * symmetry.select_strains()
        )
        strains, stresses = (
            np.einsum("sij,vij->sv", x[:, -3:], VOIGT_STRAINS) for x in derivatives
        )
        tensor = np.linalg.lstsq(strains * [1, 1, 1, 2, 2, 2], stresses / GPa)[0]
        bulk, shear, _ = compute_hill_moduli((tensor + tensor.T) / 2)
        print(
            f"{name:12}{result.bulk_modulus_gpa:6.0f} / {bulk:.0f}"
            f"{result.shear_modulus_gpa:10.0f} / {shear:.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
