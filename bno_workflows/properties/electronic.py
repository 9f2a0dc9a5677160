"""Band gaps, densities of states and the character of the valence band maximum."""

from contextlib import suppress

import numpy as np
from ase.data import chemical_symbols
from scipy.ndimage import zoom

from bno_workflows.calculators.base import Bands, DftCalculator
from bno_workflows.errors import NotConvergedError
from bno_workflows.schemas.verification import BandTopOrbital, ElectronicDos, ElectronicStructure
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_bonded_neighbors

ORBITALS = "spd"
SMEARING_EV = 0.25
DOS_STEP_EV = 0.05
MIN_LISTED_FRACTION = 0.02
MAX_GRID_POINT_COUNT = 400_000  # a MongoDB document is limited to 16 MB


def compute_electronic_structure(
    calculator: DftCalculator, crystal: Crystal
) -> ElectronicStructure:
    bands = calculator.compute_bands(crystal)
    mbj_gap_ev = None
    with suppress(NotConvergedError):
        mbj_gap_ev = calculator.compute_mbj_gap_ev(crystal)
    density = _downsample_density(bands.band_top_density)
    density = density * density.size / (crystal.volume_a3 * (density.sum() or 1))
    return ElectronicStructure(
        pbe_gap_ev=bands.gap_ev,
        mbj_gap_ev=mbj_gap_ev,
        dos=_compute_dos(bands, crystal),
        band_top=_list_band_top_orbitals(bands, crystal),
        band_top_density_per_a3=density.round(6).tolist(),
    )


def _downsample_density(density: np.ndarray) -> np.ndarray:
    if density.size <= MAX_GRID_POINT_COUNT:
        return density
    shape = (np.array(density.shape) * (MAX_GRID_POINT_COUNT / density.size) ** (1 / 3)).astype(int)
    padded = np.pad(density, (0, 1), "wrap")  # both faces, so that coordinates are preserved
    return zoom(padded, (shape + 1) / padded.shape, order=1)[:-1, :-1, :-1]


def _compute_dos(bands: Bands, crystal: Crystal) -> ElectronicDos:
    """Compute the DOS up to the minimum of the highest band, above which states are missing."""
    lowest_ev, highest_ev = bands.energies_ev.min() - 1, bands.energies_ev[:, -1].min()
    energies_ev = np.arange(round(lowest_ev), highest_ev, DOS_STEP_EV)
    gaussians = np.exp(-0.5 * ((energies_ev - bands.energies_ev[..., None]) / SMEARING_EV) ** 2)
    gaussians *= (
        2 * bands.k_weights[:, None, None] / (len(crystal) * SMEARING_EV * np.sqrt(2 * np.pi))
    )
    projected = {}
    for z in np.unique(crystal.numbers):
        weights = bands.weights[:, :, crystal.numbers == z].sum(2)
        for orbital, states in zip(
            ORBITALS, np.einsum("knl,kne->le", weights, gaussians), strict=True
        ):
            if states.any():
                projected[f"{chemical_symbols[z]} {orbital}"] = states.round(5).tolist()
    return ElectronicDos(
        energies_ev=energies_ev.round(3).tolist(),
        states_per_ev_atom=gaussians.sum((0, 1)).round(5).tolist(),
        projected_per_ev_atom=projected,
    )


def _list_band_top_orbitals(bands: Bands, crystal: Crystal) -> list[BandTopOrbital]:
    weights = np.einsum("k,kn,knal->al", bands.k_weights, bands.band_top_mask, bands.weights)
    fractions = weights / (weights.sum() or 1)
    neighbors = find_bonded_neighbors(crystal)
    orbitals = [
        BandTopOrbital(
            site=atom,
            element=chemical_symbols[crystal.numbers[atom]],
            orbital=ORBITALS[angular_momentum],
            bonds=len(neighbors[atom]),
            share=fractions[atom, angular_momentum],
        )
        for atom, angular_momentum in np.argwhere(fractions >= MIN_LISTED_FRACTION).tolist()
    ]
    return sorted(orbitals, key=lambda orbital: -orbital.share)
