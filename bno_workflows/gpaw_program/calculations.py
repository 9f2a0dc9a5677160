"""The calculations that a request can name. Each returns JSON-serializable data."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import ground_state_magnetic_moments
from ase.units import Bohr, Ha
from gpaw import PW, FermiDirac, Mixer, fftw
from gpaw.calculator import GPAW
from gpaw.symmetry import atoms2symmetry
from gpaw.utilities.gpts import get_number_of_grid_points

from .calculator import get_calculator_class

SMEARING_EV = 0.05
SYMMETRY_TOLERANCE = 1e-6
MAX_GRID_SIZE_RATIO = 1.5
MAX_SCF_ITERATIONS = 80
ATOM_BOX_A = 7.8
BAND_TOP_WINDOW_EV = 0.1
# These give force errors of about 0.01 and 0.001 eV/Å.
LOOSE_CONVERGENCE = {"energy": 1.0, "density": 1e-3, "eigenstates": 2e-4}
TIGHT_CONVERGENCE = {"energy": 1.0, "density": 5e-5, "eigenstates": 2e-6}
MBJ_CONVERGENCE = {"energy": np.inf, "density": 2e-4, "eigenstates": 1e-5}  # TB09 has no energy


def _run_scf(
    numbers: list[int],
    cell_a: Any,
    positions_a: Any,
    grid_cell_a: Any,
    cutoff_ev: float,
    use_standard_solver: bool = False,
    **parameters: Any,
) -> Atoms:
    """Converge the density. `grid_cell_a` keeps the real-space grid fixed between strains."""
    atoms = Atoms(numbers, positions_a, cell=cell_a, pbc=True)
    mode = PW(cutoff_ev, dedecut="estimate", fftwflags=fftw.ESTIMATE, force_complex_dtype=True)
    default_grid, symmetric_grid = (
        get_number_of_grid_points(np.array(grid_cell_a) / Bohr, None, mode, None, symmetry)
        for symmetry in (None, atoms2symmetry(atoms, tolerance=SYMMETRY_TOLERANCE))
    )
    # A symmetry that mixes a long axis with short ones requires equal grid sizes along them.
    use_symmetry = bool(symmetric_grid.prod() <= MAX_GRID_SIZE_RATIO * default_grid.prod())
    atoms.calc = get_calculator_class(use_standard_solver)(
        mode=mode,
        gpts=symmetric_grid if use_symmetry else default_grid,
        symmetry={"tolerance": SYMMETRY_TOLERANCE, "point_group": use_symmetry},
        occupations=FermiDirac(SMEARING_EV),
        maxiter=MAX_SCF_ITERATIONS,
        txt=sys.stderr,
        **{"xc": "PBE", "nbands": -5, "mixer": Mixer(0.4, 8, 1.0)} | parameters,
    )
    atoms.get_potential_energy()
    return atoms


def _get_eigenvalues_ev(calc: Any) -> np.ndarray:
    return np.array([kpt.eps_n for kpt in calc.wfs.kpt_u]) * Ha


def _compute_gap_ev(calc: Any, energies_ev: np.ndarray) -> float:
    occupied_count, unpaired_count = divmod(round(calc.wfs.nvalence), 2)
    gap_ev = energies_ev[:, occupied_count].min() - energies_ev[:, occupied_count - 1].max()
    return 0.0 if unpaired_count else max(0.0, float(gap_ev))


def compute_forces(
    mesh: list[int], tight: bool, gap_mesh: list[int] | None = None, **system: Any
) -> dict[str, Any]:
    kpts = {"size": mesh, "gamma": False}
    atoms = _run_scf(
        **system, kpts=kpts, convergence=TIGHT_CONVERGENCE if tight else LOOSE_CONVERGENCE
    )
    response = {
        "energy_ev": atoms.get_potential_energy(),
        "forces_ev_per_a": atoms.get_forces().tolist(),
        "stress_ev_per_a3": atoms.get_stress(voigt=False).tolist(),
    }
    if gap_mesh:
        fixed_density_calc = atoms.calc.fixed_density(
            kpts={"size": gap_mesh, "gamma": True},
            convergence={"eigenstates": 2e-4, "bands": -4},
            txt=sys.stderr,
        )
        response["gap_ev"] = _compute_gap_ev(
            fixed_density_calc,
            np.vstack([*map(_get_eigenvalues_ev, (atoms.calc, fixed_density_calc))]),
        )
    return response


def compute_bands(mesh: list[int], **system: Any) -> dict[str, Any]:
    """Return the eigenvalues and their s, p and d projections on each atom."""
    unconverged_count = 4
    calc = _run_scf(
        **system,
        kpts={"size": mesh, "gamma": True},
        nbands=-(len(system["numbers"]) + 2 * unconverged_count),
        convergence=LOOSE_CONVERGENCE | {"bands": -unconverged_count},
    ).calc
    wfs, energies_ev = calc.wfs, _get_eigenvalues_ev(calc)
    gap_ev = _compute_gap_ev(calc, energies_ev)
    highest_occupied_ev = energies_ev[:, (round(wfs.nvalence) - 1) // 2].max()
    top_ev = highest_occupied_ev if gap_ev else calc.get_fermi_level()
    at_top = (energies_ev <= top_ev) & (energies_ev > top_ev - BAND_TOP_WINDOW_EV)

    weights = np.zeros((*energies_ev.shape, len(wfs.setups), 3))
    density = wfs.gd.zeros(1)
    for kpt, is_selected in zip(wfs.kpt_u, at_top, strict=True):
        wfs.add_to_density_from_k_point_with_occupation(density, kpt, kpt.weight * is_selected)
        for atom, setup in enumerate(wfs.setups):
            sizes = 2 * np.array(setup.l_j) + 1
            bound = np.repeat(np.array(setup.n_j) > 0, sizes)
            by_degree = (np.repeat(setup.l_j, sizes)[:, None] == np.arange(3)) & bound[:, None]
            weights[kpt.k, :, atom] = abs(kpt.P_ani[atom]) ** 2 @ by_degree
    wfs.kd.symmetry.symmetrize(density[0], wfs.gd)
    return {
        "gap_ev": gap_ev,
        "energies_ev": (energies_ev - top_ev)[:, :-unconverged_count].tolist(),
        "k_weights": wfs.kd.weight_k.tolist(),
        # Only irreducible k-points are solved, so weights are averaged over equivalent atoms.
        "weights": weights[:, :-unconverged_count, wfs.kd.symmetry.a_sa].mean(2).round(5).tolist(),
        "at_top": at_top[:, :-unconverged_count].tolist(),
        "top_density": (density[0] / max(density.max(), 1e-30)).round(5).tolist(),
    }


def compute_mbj_gap(mesh: list[int], **system: Any) -> dict[str, Any]:
    calc = _run_scf(
        **system,
        xc={"name": "TB09", "stencil": 1},
        mixer=Mixer(0.2, 1, 1.0),
        kpts={"size": mesh, "gamma": True},
        convergence=MBJ_CONVERGENCE | {"bands": -3},
    ).calc
    return {"gap_ev": _compute_gap_ev(calc, _get_eigenvalues_ev(calc))}


def compute_atom_energy(number: int, cutoff_ev: float) -> dict[str, Any]:
    """Return the energy of a spin-polarized atom, made spherical by smearing in a cubic cell."""
    atoms = Atoms([number], cell=[ATOM_BOX_A] * 3, pbc=True)
    atoms.set_initial_magnetic_moments([ground_state_magnetic_moments[number]])
    atoms.calc = GPAW(
        mode=PW(cutoff_ev, fftwflags=fftw.ESTIMATE),
        xc="PBE",
        occupations=FermiDirac(0.0005, fixmagmom=True),
        mixer=Mixer(0.4, 8, 1.0),
        convergence={"density": 1e-3, "eigenstates": 1e-5},
        maxiter=MAX_SCF_ITERATIONS,
        txt=sys.stderr,
    )
    return {"energy_ev": atoms.get_potential_energy()}


# Requests are cache keys, so these names and the parameter names above must not change.
_CALCULATIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "forces": compute_forces,
    "bands": compute_bands,
    "mbj": compute_mbj_gap,
    "atom": compute_atom_energy,
}
_PARAMETER_NAMES = {"stock": "use_standard_solver"}  # request keys that differ from the parameter


def run_request(request: dict[str, Any]) -> dict[str, Any]:
    arguments = {_PARAMETER_NAMES.get(key, key): value for key, value in request.items()}
    return _CALCULATIONS[arguments.pop("job")](**arguments)
