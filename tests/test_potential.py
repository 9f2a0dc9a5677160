import os
from pathlib import Path

import jax
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bno_workflows import BnoCalculator, BnoError, validate_potential
from bno_workflows.potential import compilation_cache
from bno_workflows.potential.model import Potential
from bno_workflows.search.random_symmetric import generate_symmetric_crystal
from bno_workflows.structure.neighbor_list import find_neighbors
from bno_workflows.structure.symmetry import SymmetryOperations
from bno_workflows.training.dataset import LabelSet

TRAINING_DATA = Path(__file__).parents[1] / "training_data"


@pytest.fixture
def atoms():
    atoms = bulk("BN", "wurtzite", 2.6) * (2, 1, 1)
    atoms.symbols[[0, 1]] = "CO"
    atoms.rattle(0.08, seed=1)
    atoms.calc = BnoCalculator()
    return atoms


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(1.5, 12))
def test_neighbor_list_matches_ase(seed, count, edge_a):
    rng = np.random.default_rng(seed)
    cell = edge_a * (np.eye(3) + np.triu(rng.uniform(-1.5, 1.5, (3, 3)), 1))
    positions = rng.uniform(-2, 3, (count, 3)) @ cell
    cutoff_a = 3.4 + rng.random() / 1000  # never exactly a cell length
    neighbors = find_neighbors(cell[None], positions[None], cutoff_a)
    i, j, d = neighbor_list("ijd", Atoms(["C"] * count, positions, cell=cell, pbc=True), cutoff_a)
    assert neighbors.counts.tolist() == np.bincount(i, minlength=count).tolist()
    for atom, neighbor_count in enumerate(neighbors.counts):
        assert sorted(neighbors.indices[atom, :neighbor_count]) == sorted(j[i == atom])
        lengths = np.linalg.norm(neighbors.vectors_a[atom, :neighbor_count], axis=1)
        assert np.sort(lengths) == pytest.approx(np.sort(d[i == atom]), abs=1e-5)


def test_forces_and_stress_are_derivatives_of_the_energy(atoms):
    assert atoms.get_forces() == pytest.approx(calculate_numerical_forces(atoms, 3e-3), abs=5e-3)
    assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms, 1e-3), abs=5e-4)


def test_potential_is_invariant_to_rotation_reflection_order_and_supercell(atoms):
    rotation = -Rotation.random(rng=2).as_matrix()
    other = Atoms(
        atoms.numbers, atoms.positions @ rotation + 5, cell=atoms.cell @ rotation, pbc=True
    )
    other = other[::-1] * (1, 2, 1)
    other.calc = BnoCalculator()
    assert other.get_potential_energy() == pytest.approx(2 * atoms.get_potential_energy(), abs=1e-3)
    assert other.get_forces()[:8][::-1] == pytest.approx(atoms.get_forces() @ rotation, abs=1e-3)


def test_batch_matches_single_evaluations_above_min_neighbor_capacity(calculator, atoms):
    scales = np.linspace(1.1, 0.86, 14)[:, None, None]
    cells, positions = atoms.cell.array * scales, atoms.positions * scales
    assert find_neighbors(cells, positions, 3.4).counts.max() > 32
    batched = calculator.evaluate_batch(atoms.numbers, cells, positions)
    for index in range(len(cells)):
        single = calculator.evaluate_batch(atoms.numbers, cells[[index]], positions[[index]])
        for actual, expected in zip(batched, single, strict=True):
            assert actual[index] == pytest.approx(expected[0], abs=1e-3)


@given(st.lists(st.sampled_from([5, 6, 7, 8]), min_size=2, max_size=30), st.integers(0, 999))
def test_symmetry_reduction_preserves_energy_forces_and_stress(calculator, numbers, seed):
    numbers, rng = np.sort(numbers), np.random.default_rng(seed)
    crystals = [generate_symmetric_crystal(numbers, rng) for _ in range(6)]
    geometry = np.array([c.cell_a for c in crystals]), np.array([c.positions_a for c in crystals])
    symmetries = [SymmetryOperations(crystal, 1e-5) for crystal in crystals]
    assert min(symmetry.orbit_fraction for symmetry in symmetries) < 1 or len(numbers) < 6
    reduced = calculator.evaluate_batch(numbers, *geometry, symmetries)
    for actual, expected in zip(
        reduced, calculator.evaluate_batch(numbers, *geometry), strict=True
    ):
        assert actual == pytest.approx(expected, abs=1e-3, rel=1e-4)


def test_isolated_atom_has_reference_energy(calculator):
    atom = Atoms("N", calculator=BnoCalculator())
    assert atom.get_potential_energy() == calculator.get_isolated_atoms_energy_ev(atom.numbers)


def test_non_periodic_directions_ignore_cell():
    free = molecule("CO2", calculator=BnoCalculator())
    free.cell = [2, 2, 3]  # ASE ignores a cell that is not periodic
    boxed = molecule("CO2", vacuum=5, pbc=True, calculator=BnoCalculator())
    assert free.get_potential_energy() == pytest.approx(boxed.get_potential_energy(), abs=1e-4)


def test_ase_calculator_detects_position_number_and_cell_changes(atoms):
    energies = [atoms.get_potential_energy()]
    for array, index in (atoms.positions, 0), (atoms.numbers, 0), (atoms.cell.array, (0, 0)):
        array[index] += 1
        energies.append(atoms.get_potential_energy())
    assert len(set(energies)) == 4


def test_ase_calculator_leaves_jax_configuration_and_environment_unchanged(atoms):
    compilation_cache._compile_program.cache_clear()
    expected = dict(jax.config.values), dict(os.environ)
    atoms.get_potential_energy()
    assert (dict(jax.config.values), dict(os.environ)) == expected
    assert jax.config.values["jax_compilation_cache_dir"] == os.getenv("JAX_COMPILATION_CACHE_DIR")


def test_corrupt_traced_program_is_rebuilt(atoms, tmp_path, monkeypatch):
    def compute_energy_ev():
        compilation_cache._compile_program.cache_clear()
        return BnoCalculator().get_potential_energy(atoms)

    expected_ev = compute_energy_ev()
    (tmp_path / "jax").symlink_to(compilation_cache.get_cache_directory() / "jax")
    monkeypatch.setenv("BNO_CACHE_DIR", str(tmp_path))
    compute_energy_ev()
    (path,) = (tmp_path / "traced").iterdir()
    content = path.read_bytes()
    for corrupt_content in b"", content[:1000] + bytes(1000) + content[2000:]:
        path.write_bytes(corrupt_content)
        assert compute_energy_ev() == expected_ev
        assert compilation_cache._read_traced_program(path) is not None


def test_unsupported_element_error_names_element():
    with pytest.raises(BnoError, match="no Si; it supports B, C, N, O"):
        Atoms("Si", calculator=BnoCalculator()).get_potential_energy()


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04 cut short"])
def test_load_rejects_invalid_potential_file(tmp_path, content):
    (tmp_path / "p.npz").write_bytes(content)
    with pytest.raises(BnoError, match="not a potential"):
        Potential.from_file(tmp_path / "p.npz")


def test_bundled_error_estimate_covers_held_out_labels():
    held_out, atoms = TRAINING_DATA / "gpaw_held_out.extxyz", TRAINING_DATA / "gpaw_atoms.extxyz"
    trained = LabelSet.from_files("gpaw", [TRAINING_DATA / "gpaw.extxyz", atoms])
    trained.validate_held_out_set(LabelSet.from_files("gpaw", [held_out, atoms]))
    published_formulas = {f"B{x + 2}N{x}O{oxygen}" for x in (3, 4, 5, 7) for oxygen in (2, 3)} | {
        "B3N2O"
    }
    assert not published_formulas & {frame.composition for frame in trained.frames}

    errors = validate_potential(str(held_out))
    assert 0.87 < np.mean([abs(e.energy_ev) <= e.estimate_ev for e in errors]) < 0.93
    reliable_errors_ev = [abs(e.energy_ev) for e in errors if e.estimate_ev <= 0.025]
    assert len(reliable_errors_ev) > 5
    assert np.mean(reliable_errors_ev) < 0.012
