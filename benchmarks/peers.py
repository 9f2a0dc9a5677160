"""Other search tools, configured as their documentation recommends, on any ASE calculator.

Both yield relaxed ASE Atoms. They require `pip install ase-ga pyxtal`.
"""

import tempfile
from collections import Counter
from contextlib import chdir, suppress

import numpy as np
import spglib
from ase import Atoms
from ase.build import niggli_reduce
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import chemical_symbols
from ase.filters import UnitCellFilter
from ase.optimize import BFGSLineSearch
from ase.units import GPa

from bno_workflows.calculators.relaxation import COARSE
from bno_workflows.structure.crystal import estimate_network_volume_a3
from bno_workflows.structure.validation import is_cell_valid

POPULATION_SIZE = 20
MAX_STEP_COUNT = 200


def relax_atoms(atoms, calculator, pressure_gpa):
    """Relax to the search tolerance and set `info["enthalpy_ev"]`, which is infinite on failure.

    On an inexpensive potential, this is ASE's fastest and most robust filter and optimizer.
    """
    atoms.calc, enthalpy_ev = calculator, np.inf
    cell_filter = UnitCellFilter(atoms, scalar_pressure=pressure_gpa * GPa)
    with suppress(RuntimeError):  # a line search has failed
        for _ in BFGSLineSearch(cell_filter, logfile=None).irun(
            COARSE.force_ev_per_a, MAX_STEP_COUNT
        ):
            if not is_cell_valid(atoms.numbers, atoms.cell.array[None])[0]:
                break
            enthalpy_ev = cell_filter.get_potential_energy() / len(atoms)
    atoms.calc, atoms.info["enthalpy_ev"] = None, enthalpy_ev
    return atoms


def run_pyxtal(numbers, calculator, pressure_gpa, seed):
    """Yield structures in random space groups, with the formula as the primitive cell."""
    from pyxtal import pyxtal
    from pyxtal.msg import Comp_CompatibilityError, VolumeError

    rng, counts = np.random.default_rng(seed), Counter(chemical_symbols[z] for z in numbers)
    while True:
        generated = pyxtal()
        with suppress(Comp_CompatibilityError, VolumeError, RuntimeError):
            generated.from_random(
                3,
                int(rng.integers(2, 231)),
                list(counts),
                list(counts.values()),
                conventional=False,
                random_state=int(rng.integers(2**31)),
            )
            atoms = generated.to_ase()
            spglib_cell = atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers
            cell, fractions, primitive_numbers = spglib.find_primitive(spglib_cell) or spglib_cell
            primitive = Atoms(primitive_numbers, scaled_positions=fractions, cell=cell, pbc=True)
            yield relax_atoms(primitive, calculator, pressure_gpa)


def run_ase_ga(numbers, calculator, pressure_gpa, seed):
    """Follow ase-ga's bulk crystal tutorial, with the volume estimate of the built-in search."""
    from ase_ga import set_raw_score
    from ase_ga.cutandsplicepairing import CutAndSplicePairing
    from ase_ga.data import DataConnection, PrepareDB
    from ase_ga.offspring_creator import OperationSelector
    from ase_ga.ofp_comparator import OFPComparator
    from ase_ga.population import Population
    from ase_ga.soft_mutation import SoftMutation
    from ase_ga.standardmutations import StrainMutation
    from ase_ga.startgenerator import StartGenerator
    from ase_ga.utilities import CellBounds, closest_distances_generator

    rng, slab, atom_count = np.random.RandomState(seed), Atoms("", pbc=True), len(numbers)
    min_distances = closest_distances_generator(sorted(set(numbers)), 0.5)
    bounds = dict.fromkeys(["phi", "chi", "psi"], (35, 145)) | dict.fromkeys("abc", (2, 60))
    cell = {"cellbounds": CellBounds(bounds), "number_of_variable_cell_vectors": 3, "rng": rng}
    volume_a3 = 1.25 * estimate_network_volume_a3(np.array(numbers))
    starts = StartGenerator(
        slab, numbers, min_distances, box_volume=volume_a3, splits={(2,): 1, (1,): 1}, **cell
    )
    pairing = CutAndSplicePairing(
        slab, atom_count, min_distances, p1=1.0, p2=0.0, minfrac=0.15, use_tags=False, **cell
    )
    strain = StrainMutation(min_distances, stddev=0.7, use_tags=False, **cell)
    soft = SoftMutation(min_distances, bounds=[2.0, 5.0], used_modes_file=None, use_tags=False)
    operators = OperationSelector([4.0, 3.0, 3.0], [pairing, soft, strain], rng=rng)
    comparator = OFPComparator(atom_count, dE=1.0, cos_dist_max=1e-3, rcut=10.0, pbc=[True] * 3)

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        PrepareDB("ga.db", stoichiometry=numbers)
        database = DataConnection("ga.db")

        def relax_and_store(atoms, description):
            atoms.info |= {"key_value_pairs": {"extinct": 0}, "data": atoms.info.get("data", {})}
            database.add_unrelaxed_candidate(atoms, description)
            enthalpy_ev = min(relax_atoms(atoms, calculator, pressure_gpa).info["enthalpy_ev"], 0)
            if enthalpy_ev < 0 and not cell["cellbounds"].is_within_bounds(atoms.cell):
                niggli_reduce(atoms)
            atoms.calc = SinglePointCalculator(atoms, energy=enthalpy_ev * atom_count)
            set_raw_score(atoms, -enthalpy_ev * atom_count)
            if enthalpy_ev < 0 and cell["cellbounds"].is_within_bounds(atoms.cell):
                database.add_relaxed_step(atoms)
            return atoms

        for _ in range(POPULATION_SIZE):
            yield relax_and_store(starts.get_new_candidate(), "start: random")
        population = Population(database, POPULATION_SIZE, comparator, use_extinct=True, rng=rng)
        while True:
            for operator in pairing, strain:
                operator.update_scaling_volume(population.get_current_population(), 0.5, 4)
            child, description = operators.get_new_individual(population.get_two_candidates())
            if child is not None:
                yield relax_and_store(child, description)
                population.update()
