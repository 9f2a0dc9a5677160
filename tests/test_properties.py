import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.phonons import Phonons
from ase.units import GPa, _e, _hplanck
from pymatgen.analysis.elasticity import DeformedStructureSet, ElasticTensor, Strain, Stress
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.io.ase import AseAtomsAdaptor

from bno_workflows import BnoCalculator, ExternalCalculator, Settings, evaluate_structures
from bno_workflows.calculators.relaxation import relax_batch
from bno_workflows.composition.convex_hull import ConvexHull
from bno_workflows.composition.formula import format_formula
from bno_workflows.properties.elastic import compute_elastic_tensor_gpa
from bno_workflows.properties.finite_differences import (
    SymmetryReducedDifferences,
    symmetrize_crystal,
)
from bno_workflows.properties.phonons import compute_force_constants, compute_phonon_spectrum
from bno_workflows.properties.screening import apply_discovery_criteria
from bno_workflows.schemas.results import Result
from bno_workflows.structure import geometry
from bno_workflows.structure.crystal import Crystal

NO_PHONONS = Settings().updated({"properties": {"phonons": "none"}})


def relax_atoms(calculator, atoms):
    (outcome,) = relax_batch(calculator, [Crystal.from_ase(atoms)])
    assert outcome.converged
    return outcome.crystal


@pytest.mark.parametrize("name", ["c-BN", "B2O3-II"])
def test_elastic_tensor_agrees_with_pymatgen_on_cells_relaxed_by_ase(calculator, phases, name):
    atoms = phases[name].to_ase()
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)  # fills the whole tensor
    crystal = relax_atoms(calculator, atoms)
    steps = (-0.004, 0.004)
    strained = DeformedStructureSet(AseAtomsAdaptor.get_structure(crystal.to_ase()), steps, steps)
    stresses = []
    for structure in strained:
        atoms = AseAtomsAdaptor.get_atoms(structure)
        atoms.calc = BnoCalculator()
        assert BFGS(atoms, logfile=None).run(fmax=3e-4, steps=300)
        stresses.append(Stress(atoms.get_stress(voigt=False) / GPa))
    strains = [Strain.from_deformation(deformation) for deformation in strained.deformations]
    reference = ElasticTensor.from_independent_strains(strains, stresses, Stress(np.zeros((3, 3))))
    assert compute_elastic_tensor_gpa(calculator, crystal) == pytest.approx(reference.voigt, abs=4)


@pytest.mark.parametrize("name", ["c-BN", "B6O", "B4C", "B2O3-I", "B2O3-II"])
def test_symmetry_reduces_evaluations_without_changing_the_tensor(calculator, phases, name):
    atoms = phases[name].to_ase()
    atoms.rotate(37, (1, 2, 3), rotate_cell=True)
    crystal = symmetrize_crystal(relax_atoms(calculator, atoms))
    assert len(SymmetryReducedDifferences(crystal, 0.002).select_displacements()) < 3 * len(crystal)
    unsymmetric = crystal.rattle_atoms(1e-5, np.random.default_rng(0))
    assert len(SymmetryReducedDifferences(unsymmetric, 1e-8).select_displacements()) == 3 * len(
        crystal
    )
    expected_gpa = compute_elastic_tensor_gpa(calculator, unsymmetric, symmetry_tolerance_a=1e-8)
    assert compute_elastic_tensor_gpa(calculator, crystal) == pytest.approx(expected_gpa, abs=1.5)


def test_phonons_agree_with_ase_on_an_oblique_cell(calculator, tmp_path):
    crystal = relax_atoms(calculator, bulk("BN", "wurtzite", 2.55))
    phonons = compute_force_constants(calculator, crystal, 7.0)
    repeats = tuple(phonons.supercell_matrix.diagonal())
    assert repeats == (3, 3, 2)
    reference = Phonons(
        crystal.to_ase(),
        BnoCalculator(),
        supercell=repeats,
        name=tmp_path / "ph",
        use_mean_minimum_images=True,
    )
    reference.run()
    reference.read(acoustic=True)
    wave_vectors = np.array([(1, 0, 0), (1, 1, 0), (0, 0, 1), (2, 1, 1)]) / repeats
    expected_thz = reference.band_structure(wave_vectors) * _e / _hplanck / 1e12
    phonons.run_qpoints(wave_vectors)
    assert phonons.qpoints.frequencies == pytest.approx(expected_thz, abs=0.05)


def test_phonon_dos_integrates_to_three_modes_per_atom(calculator, phases):
    spectrum = compute_phonon_spectrum(
        calculator, relax_atoms(calculator, phases["c-BN"].to_ase()), 8.0
    )
    dos = spectrum.dos
    assert spectrum.stable
    assert np.trapezoid(dos.states_per_thz_atom, dos.frequencies_thz) == pytest.approx(3, abs=0.01)


def test_imaginary_modes_away_from_gamma_are_found():
    emt = ExternalCalculator(EMT())
    assert compute_phonon_spectrum(emt, relax_atoms(emt, bulk("Cu", a=3.6)), 8.0).stable
    assert not compute_phonon_spectrum(emt, relax_atoms(emt, bulk("Cu", "sc", a=2.4)), 8.0).stable


def test_c_bn_matches_the_papers_dft(phases):
    (result,) = evaluate_structures([phases["c-BN"].to_ase()])
    assert (result.space_group, result.discovery, result.reasons) == (
        "F-43m",
        False,
        ["known phase c-BN"],
    )
    assert (result.known_phase, result.finalist, result.dynamically_stable) == ("c-BN", True, True)
    assert result.density_per_a3 == pytest.approx(0.168, abs=0.001)
    assert (result.bulk_modulus_gpa, result.shear_modulus_gpa) == pytest.approx((373, 383), 0.04)
    assert result.hardness_gpa == pytest.approx(64, abs=3)
    assert result.cohesive_energy_ev == pytest.approx(7.028, abs=0.03)
    assert result.formation_energy_ev == pytest.approx(0, abs=1e-4)
    assert result.energy_above_hull_ev > 0.02  # h-BN lies lower in PBE


def test_cell_choice_and_orientation_change_no_property():
    primitive, large = bulk("C", a=3.57), bulk("C", a=3.5, cubic=True) * (3, 1, 1)
    large.rotate(50, (3, 1, 2), rotate_cell=True)
    large.set_cell([[1, 0, 0], [7, -1, 0], [2, 3, 1]] @ large.cell.array)
    first, second = evaluate_structures([primitive, large], NO_PHONONS)
    assert (first.formula, second.formula, second.reduced_formula) == ("C2", "C24", "C")
    for field in "hardness_gpa", "bulk_modulus_gpa", "cohesive_energy_ev", "density_per_a3":
        assert getattr(second, field) == pytest.approx(getattr(first, field), rel=3e-3)


@pytest.mark.parametrize("name", ["h-BN", "graphite", "N2"])
def test_layers_and_molecules_get_no_hardness(phases, name):
    (result,) = evaluate_structures([phases[name].to_ase()], NO_PHONONS)
    assert result.hardness_gpa is None
    assert {"layered", "molecular"} & set(result.reasons)


def test_unstable_tensor_gives_no_moduli():
    emt = ExternalCalculator(EMT())
    (result,) = evaluate_structures([bulk("Cu", "sc", a=2.4)], calculator=emt)
    assert (result.space_group, result.elastically_stable) == ("Pm-3m", False)
    assert result.bulk_modulus_gpa is result.hardness_gpa is result.cohesive_energy_ev is None


def test_dimensionality_of_the_reference_phases(phases):
    actual = {name: geometry.compute_dimensionality(crystal) for name, crystal in phases.items()}
    low = {"h-BN": 2, "graphite": 2, "N2": 0, "O2": 0, "CO2": 0}
    assert actual == dict.fromkeys(phases, 3) | low


def test_hull_agrees_with_pymatgen():
    rng = np.random.default_rng(0)
    cells = [np.array([z]) for z in (5, 7, 8)] + [rng.choice([5, 7, 8], 6) for _ in range(30)]
    energies = rng.uniform(-8, -6, len(cells))
    entries = [PDEntry(format_formula(c), e * len(c)) for c, e in zip(cells, energies, strict=True)]
    hull, diagram = ConvexHull(cells, list(energies)), PhaseDiagram(entries)
    for cell, entry in zip(cells, entries, strict=True):
        expected = diagram.get_hull_energy_per_atom(entry.composition)
        assert hull.get_energy_ev(cell) == pytest.approx(expected)
    assert hull.get_energy_ev(np.array([5, 14])) is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"hardness_gpa": 39.9}, "hardness below 40 GPa"),
        ({"cohesive_energy_ev": 6.74}, "cohesive energy below 6.75 eV"),
        ({"dynamically_stable": False}, "imaginary phonons"),
        ({"dynamically_stable": None}, "phonons not calculated"),
        ({"extrapolation": 1.1}, "outside the potential's training data"),
        ({"converged": False}, "relaxation did not converge"),
        ({"converged": False, "energy_ev": -9.0}, "calculation did not converge"),
        ({"energy_error_ev": 0.03, "extrapolation": 0.5}, "outside the potential's training data"),
        ({"energy_error_ev": 0.02, "extrapolation": 1.5}, None),
        ({"energy_above_hull_ev": -0.2}, "implausibly far below the known phases"),
        ({"known_phase": "c-BN"}, "known phase c-BN"),
        ({"poisson_ratio": -0.1}, "auxetic, so outside the hardness model"),
        ({"universal_anisotropy": 9}, "too anisotropic for the hardness model"),
    ],
)
def test_each_failed_criterion_excludes_a_discovery(change, reason):
    valid_values = {"structure": {}, "converged": True, "dynamically_stable": True}
    values = valid_values | {"hardness_gpa": 50, "cohesive_energy_ev": 7} | change
    result = apply_discovery_criteria(
        Result(formula="C", reduced_formula="C", level="", **values), Settings().discovery
    )
    assert (result.discovery, result.reasons) == (reason is None, [reason] if reason else [])
