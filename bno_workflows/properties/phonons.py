"""Phonons with phonopy: by finite displacements, or from a program's own force constants."""

import warnings
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from phonopy import Phonopy
from phonopy.phonon.mesh import Mesh
from phonopy.structure.atoms import PhonopyAtoms

from bno_workflows.calculators.base import Calculator, SelfContainedCalculator
from bno_workflows.schemas.results import PhononDos
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import SYMMETRY_TOLERANCE_A

MIN_DISPLACEMENT_A = 0.01
MESH_POINTS_PER_REPEAT = 3  # the mesh contains every wave vector that the supercell gives exactly
SMEARING_THZ = 0.5
DOS_STEP_THZ = 0.25
MIN_STABLE_FREQUENCY_THZ = -0.3  # values closer to zero are noise of the acoustic branches


class Spectrum(NamedTuple):
    lowest_frequency_thz: float  # an imaginary frequency is negative
    dos: PhononDos

    @property
    def stable(self) -> bool:
        return self.lowest_frequency_thz > MIN_STABLE_FREQUENCY_THZ


def compute_force_constants(
    calculator: Calculator, crystal: Crystal, supercell_a: float
) -> Phonopy:
    """Compute force constants in a supercell whose edges are at least `supercell_a` long."""
    repeats = np.ceil(supercell_a / np.linalg.norm(crystal.cell_a, axis=1)).astype(int)
    unit_cell = PhonopyAtoms(
        symbols=[chemical_symbols[z] for z in crystal.numbers],
        cell=crystal.cell_a,
        scaled_positions=crystal.fractional_coordinates,
    )
    with warnings.catch_warnings():
        # The supercell may have lower symmetry than the crystal, which phonopy handles.
        warnings.filterwarnings("ignore", ".*Point group symmetries of supercell")
        phonopy = Phonopy(
            unit_cell, np.diag(repeats), primitive_matrix=np.eye(3), symprec=SYMMETRY_TOLERANCE_A
        )
    phonopy_supercell = phonopy.supercell
    supercell = Crystal(
        phonopy_supercell.numbers, phonopy_supercell.cell, phonopy_supercell.positions
    )
    if isinstance(calculator, SelfContainedCalculator):
        phonopy.force_constants = calculator.compute_force_constants(supercell)
    else:
        _fit_force_constants(phonopy, calculator.fix_grids(supercell), supercell)
    phonopy.symmetrize_force_constants()
    return phonopy


def _fit_force_constants(phonopy: Phonopy, calculator: Calculator, supercell: Crystal) -> None:
    displacement_a = max(MIN_DISPLACEMENT_A, calculator.precision.displacement_a)
    # Both signs, so that residual forces of a level that breaks symmetry cancel.
    phonopy.generate_displacements(distance=displacement_a, is_plusminus=True)
    positions_a = np.tile(supercell.positions_a, (len(phonopy.displacements), 1, 1))
    for positions, (atom, *vector_a) in zip(positions_a, phonopy.displacements, strict=True):
        positions[atom] += vector_a
    cells_a = np.broadcast_to(supercell.cell_a, (len(positions_a), 3, 3))
    phonopy.forces = calculator.evaluate_batch(
        supercell.numbers, cells_a, positions_a
    ).forces_ev_per_a
    phonopy.produce_force_constants(calculate_full_force_constants=False)


def compute_phonon_spectrum(
    calculator: Calculator, crystal: Crystal, supercell_a: float
) -> Spectrum:
    phonopy = compute_force_constants(calculator, crystal, supercell_a)
    mesh_size = MESH_POINTS_PER_REPEAT * phonopy.supercell_matrix.diagonal()
    phonopy.run_mesh(mesh_size + mesh_size % 2, is_gamma_center=True, is_mesh_symmetry=False)
    phonopy.run_total_dos(sigma=SMEARING_THZ, freq_pitch=DOS_STEP_THZ, use_tetrahedron_method=False)
    mesh, dos = phonopy.mesh, phonopy.total_dos
    assert isinstance(mesh, Mesh) and dos is not None and dos.dos is not None
    return Spectrum(
        float(mesh.frequencies.min()),
        PhononDos(
            frequencies_thz=dos.frequency_points.round(3).tolist(),
            states_per_thz_atom=(dos.dos / len(crystal)).round(5).tolist(),
        ),
    )
