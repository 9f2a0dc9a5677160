"""One crystal has one cell and one elastic tensor, however it is given."""

import io

import ase.io
import gemmi
import numpy as np
import pytest
import spglib
from ase.build import bulk, make_supercell
from ase.spacegroup import crystal as build_crystal
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.core import Structure
from pymatgen.core.tensors import Tensor
from scipy.spatial.transform import Rotation

import bno_workflows as bno
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.properties.standardization import (
    standardize_electronic_structure,
    standardize_result,
)
from bno_workflows.report.cif import format_cif
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.verification import BandTopOrbital, ElectronicDos, ElectronicStructure
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_space_group
from bno_workflows.structure.standard_cell import standardize_cell

SITES = [(0.11, 0.27, 0.09), (0.43, 0.08, 0.31), (0.71, 0.39, 0.18)]
# The space group number and the cell parameters. Most have several equivalent settings.
CELLS = {
    "triclinic": (1, [5.1, 4.3, 6.2, 81, 104, 97]),
    "triclinic with equal lengths": (2, [5, 5, 5, 80, 80, 90]),
    "monoclinic": (8, [8.2, 5.5, 4.9, 90, 107, 90]),
    "monoclinic with a right angle": (14, [6, 5, 6, 90, 90, 90]),
    "orthorhombic": (25, [6.5, 4.4, 5.3, 90, 90, 90]),
    "orthorhombic with equal lengths": (25, [6, 6, 5, 90, 90, 90]),
    "tetragonal": (81, [6, 6, 4.5, 90, 90, 90]),
    "trigonal": (156, [7, 7, 4.5, 90, 90, 120]),
    "trigonal and chiral": (144, [6, 6, 7, 90, 90, 120]),
    "rhombohedral": (148, [11, 11, 7, 90, 90, 120]),
    "hexagonal": (173, [8, 8, 4.5, 90, 90, 120]),
    "cubic": (198, [8, 8, 8, 90, 90, 90]),
}
SETTING_BOUND = ("monoclinic", "orthorhombic")  # pymatgen orders these axes by length alone
SUPERCELLS = [np.eye(3), [[1, 1, 0], [-1, 1, 0], [0, 3, 1]], [[0, 1, 0], [1, 0, 0], [1, 0, 2]]]


def create_atoms(name):
    number, parameters = CELLS[name]
    return build_crystal("BNO", SITES, spacegroup=number, cellpar=parameters)


def create_result(atoms, tensor_gpa):
    crystal = Crystal.from_ase(atoms)
    return Result(
        formula=crystal.formula,
        reduced_formula=reduce_formula(crystal.formula),
        level="synthetic",
        structure=crystal.as_dict(),
        space_group=find_space_group(crystal)[0],
        elastic_tensor_gpa=np.array(tensor_gpa).tolist(),
    )


def create_symmetric_tensor_gpa(atoms):
    matrix = np.random.default_rng(0).uniform(-200, 200, (6, 6))
    return Tensor.from_voigt(matrix + matrix.T).fit_to_structure(Structure.from_ase_atoms(atoms))


def transform_atoms(atoms, supercell, rng):
    """Return a rotated, translated and reordered supercell, and the rotation."""
    atoms = make_supercell(atoms, supercell)
    atoms = atoms[rng.permutation(len(atoms))]
    rotation = Rotation.random(rng=rng).as_matrix()
    atoms.translate(rng.normal(size=3))
    atoms.set_cell(atoms.cell @ rotation.T, scale_atoms=True)
    return atoms, rotation


@pytest.mark.parametrize("name", CELLS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), supercell=st.sampled_from(SUPERCELLS))
def test_tensor_is_independent_of_the_input_cell(name, seed, supercell):
    rng, atoms = np.random.default_rng(seed), create_atoms(name)
    tensor_gpa = create_symmetric_tensor_gpa(atoms)
    expected = standardize_result(create_result(atoms, tensor_gpa.voigt))
    atoms.set_cell(atoms.cell + rng.normal(0, 1e-4, (3, 3)), scale_atoms=True)
    atoms, rotation = transform_atoms(atoms, supercell, rng)
    atoms.rattle(2e-4, rng=rng)
    actual = standardize_result(create_result(atoms, tensor_gpa.rotate(rotation).voigt))
    assert actual.space_group_number == CELLS[name][0]
    assert np.allclose(actual.elastic_tensor_gpa, expected.elastic_tensor_gpa, atol=0.5)
    assert np.allclose(
        actual.structure["lattice"]["matrix"], expected.to_pymatgen().lattice.matrix, atol=0.005
    )
    assert standardize_result(actual) == actual


@pytest.mark.parametrize(
    "name", [name for name in CELLS if " with " not in name and name not in SETTING_BOUND]
)
def test_frame_agrees_with_pymatgen_up_to_the_signs_of_axes(name):
    atoms, _ = transform_atoms(create_atoms(name), np.eye(3), np.random.default_rng(1))
    tensor_gpa = create_symmetric_tensor_gpa(atoms)
    result = standardize_result(create_result(atoms, tensor_gpa.voigt))
    converted_gpa = Tensor.from_voigt(result.elastic_tensor_gpa).convert_to_ieee(
        result.to_pymatgen()
    )
    assert np.allclose(converted_gpa.voigt, result.elastic_tensor_gpa, atol=1e-3)
    expected_gpa = tensor_gpa.convert_to_ieee(Structure.from_ase_atoms(atoms)).voigt
    assert np.allclose(np.abs(result.elastic_tensor_gpa), np.abs(expected_gpa), atol=1e-3)
    assert result.c15_gpa == result.elastic_tensor_gpa[0][4]


@pytest.mark.parametrize("number", [3, 5, 7, 9, 14, 15, 17, 25, 33, 38, 44, 47, 62, 63, 70])
def test_cell_has_the_first_setting_of_the_international_tables(number):
    rng = np.random.default_rng(number)
    parameters = [*rng.uniform(9, 14, 3), 90, rng.uniform(95, 130) if number < 16 else 90, 90]
    atoms = build_crystal("BNO", SITES, spacegroup=number, cellpar=parameters)
    expected = standardize_cell(Crystal.from_ase(atoms)).crystal
    actual = standardize_cell(Crystal.from_ase(transform_atoms(atoms, SUPERCELLS[2], rng)[0]))
    assert np.allclose(actual.crystal.cell_a, expected.cell_a, atol=1e-6)
    assert np.allclose(np.triu(expected.cell_a.T, 1), 0) and expected.cell_a[0, 2] <= 0
    coordinates = actual.crystal.fractional_coordinates
    for operation in gemmi.find_spacegroup_by_number(number).operations():
        offsets = coordinates - operation.apply_to_xyz(coordinates[0].tolist())
        assert np.abs(offsets - offsets.round()).max(1).min() < 1e-6


@pytest.mark.parametrize("name", ["triclinic", "trigonal and chiral", "cubic"])
def test_chiral_crystal_is_not_mirrored(name):
    crystal = Crystal.from_ase(create_atoms(name))
    left_handed_basis = Crystal(crystal.numbers, -crystal.cell_a, crystal.positions_a)
    enantiomer = Crystal(crystal.numbers, crystal.cell_a, -crystal.positions_a)
    expected, same, mirrored = map(standardize_cell, (crystal, left_handed_basis, enantiomer))
    assert np.allclose(same.crystal.positions_a, expected.crystal.positions_a)
    assert not np.allclose(mirrored.crystal.positions_a, expected.crystal.positions_a, atol=0.1)
    assert np.linalg.det(same.rotation) == pytest.approx(1)


@pytest.mark.parametrize("name", CELLS)
def test_cif_is_the_standard_cell_for_pymatgen_and_ase(name):
    expected = standardize_cell(Crystal.from_ase(create_atoms(name))).crystal
    text = format_cif(expected.as_dict(), "test")
    assert f"_space_group_IT_number {CELLS[name][0]}\n" in text
    structure, atoms = Structure.from_str(text, "cif"), ase.io.read(io.StringIO(text), format="cif")
    assert np.allclose(structure.lattice.matrix, expected.cell_a, atol=1e-5)
    for actual in Crystal.from_ase(structure.to_ase_atoms()), Crystal.from_ase(atoms):
        offsets = actual.fractional_coordinates[:, None] - expected.fractional_coordinates
        distances = np.abs(offsets - offsets.round()).max(2)
        assert len(actual) == len(expected)
        assert distances.min(1).max() < 1e-4
        assert (expected.numbers[distances.argmin(1)] == actual.numbers).all()


@pytest.mark.parametrize("parameters", [(3, 4, 5), (4, 5, 3), (5, 3, 4), (5, 4, 3)])
def test_wyckoff_letters_are_those_of_the_written_coordinates(parameters):
    """In Pmmm, the International Tables give each letter from a to h one point."""
    letters = {"000": "a", "100": "b", "001": "c", "101": "d"}
    letters |= {"010": "e", "110": "f", "011": "g", "111": "h"}
    coordinates = [(0, 0, 0), (0.5, 0, 0), (0, 0.5, 0.5), (0, 0, 0.5)]
    crystal = Crystal.from_fractional_coordinates([5, 6, 7, 8], np.diag(parameters), coordinates)
    for line in format_cif(crystal.as_dict(), "test").splitlines()[-4:]:
        _, _, multiplicity, letter, *position, _ = line.split()
        assert (multiplicity, letter) == (
            "1",
            letters["".join(f"{2 * float(x):.0f}" for x in position)],
        )


def test_cubic_boron_nitride_has_its_textbook_description():
    atoms, _ = transform_atoms(
        bulk("BN", "zincblende", 3.615), SUPERCELLS[1], np.random.default_rng(0)
    )
    result = create_result(atoms, np.eye(6))
    result = standardize_result(result.model_copy(update={"density_per_a3": 8 / 3.615**3}))
    assert (result.formula, result.atom_count, result.lattice_gamma_deg) == ("B2N2", 8, 90)
    assert (result.lattice_a_a, result.volume_a3) == pytest.approx((3.615, 3.615**3))
    assert result.density_g_per_cm3 == pytest.approx(3.489, abs=0.001)
    assert format_cif(result.structure, "c-BN").splitlines()[-2:] == [
        "B1 B 4 a 0.00000000 0.00000000 0.00000000 1",
        "N1 N 4 c 0.25000000 0.25000000 0.25000000 1",
    ]


def test_band_top_follows_the_atoms_into_the_standard_cell():
    lattice_a, coordinates, numbers = spglib.find_primitive(
        Crystal.from_ase(create_atoms("monoclinic")).to_spglib()
    )
    atoms = Crystal.from_fractional_coordinates(numbers, lattice_a, coordinates).to_ase()
    crystal = Crystal.from_ase(transform_atoms(atoms, np.eye(3), np.random.default_rng(2))[0])
    is_oxygen = crystal.numbers == 8
    offsets = np.moveaxis(np.indices((24, 24, 24)), 0, -1)[..., None, :] / 24
    offsets = offsets - crystal.fractional_coordinates[is_oxygen]
    density = np.exp(-4 * (((offsets - offsets.round()) @ crystal.cell_a) ** 2).sum(-1)).sum(-1)
    site = int(is_oxygen.argmax())
    electronic = ElectronicStructure(
        pbe_gap_ev=1,
        mbj_gap_ev=None,
        dos=ElectronicDos(energies_ev=[], states_per_ev_atom=[], projected_per_ev_atom={}),
        band_top=[BandTopOrbital(site=site, element="O", orbital="p", bonds=0, share=0.5)],
        band_top_density_per_a3=density.tolist(),
    )
    actual = standardize_electronic_structure(electronic, crystal)
    standard, density = standardize_cell(crystal).crystal, np.array(actual.band_top_density_per_a3)
    assert (standard.numbers[actual.band_top[0].site], actual.band_top[0].share) == (8, 0.5)
    indices = (standard.fractional_coordinates * density.shape).round().astype(int) % density.shape
    assert ((density[*indices.T] > 0.7 * density.max()) == (standard.numbers == 8)).all()
    assert density.mean() * standard.volume_a3 == pytest.approx(1, abs=1e-3)


def test_exported_files_give_the_tensor_of_their_row(phases, tmp_path):
    """Trigonal B6O has a C14, whose sign depends on the setting."""
    no_phonons = bno.Settings().updated({"properties": {"phonons": "none"}})
    rng = np.random.default_rng(3)
    inputs = [
        transform_atoms(phases[name].to_ase(), np.eye(3), rng)[0] for name in ("B6O", "B2O3-II")
    ]
    rows = bno.evaluate_structures(inputs, no_phonons)
    assert abs(rows[0].c14_gpa) > 10
    paths = bno.export_results(rows, tmp_path, "cif") + bno.export_results(rows, tmp_path, "poscar")
    for actual, expected in zip(bno.evaluate_structures(paths, no_phonons), rows * 2, strict=True):
        assert np.allclose(actual.elastic_tensor_gpa, expected.elastic_tensor_gpa, atol=2)
