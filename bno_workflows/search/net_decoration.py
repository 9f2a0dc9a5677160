"""Tetrahedral nets decorated with atoms and vacancies."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from ase.build import bulk
from ase.data import covalent_radii
from numba import njit

from bno_workflows.calculators.base import Calculator
from bno_workflows.search.batch_fallback import calculate_with_fallback
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.neighbor_list import find_neighbors
from bno_workflows.structure.symmetry import SymmetryOperations

MAX_VACANCY_RATIO = 0.22  # vacancies per atom
PROBE_COUNT = 36  # random decorations to which the bond energies are fitted
MEAN_SUPERCELL_COUNT = 4
RELATIVE_BOND_NOISE = 0.25  # of the bond energies' standard deviation; offsets model bias
SWAPS_PER_SITE = 100

# Scaled to a bond length of 1.
_NETS = (
    Crystal.from_ase(bulk("C", "diamond", 4 / 3**0.5)),
    Crystal.from_ase(bulk("CC", "wurtzite", (8 / 3) ** 0.5, c=8 / 3, u=3 / 8)),
)


class _Sites(NamedTuple):
    net: Crystal
    neighbor_indices: np.ndarray  # (sites, 4)


class NetDecorator:
    """Assigns atoms to net sites by annealing with bond energies fitted to the calculator."""

    def __init__(self, calculator: Calculator, numbers: np.ndarray, rng: np.random.Generator):
        self.numbers = numbers
        elements, self.atom_species = np.unique(numbers, return_inverse=True)
        self.species_count = len(elements) + 1  # the last species is the vacancy
        max_site_count = max(len(numbers) + 1, int(len(numbers) * (1 + MAX_VACANCY_RATIO)))
        self.site_counts = [n for n in range(len(numbers), max_site_count + 1) if n % 2 == 0]
        self.bond_energies_ev = self._fit_bond_energies(calculator, rng)

    def generate_crystal(self, rng: np.random.Generator) -> Crystal:
        std_ev = self.bond_energies_ev.std() + 1e-6
        noise = rng.normal(0, RELATIVE_BOND_NOISE * std_ev / 2**0.5, self.bond_energies_ev.shape)
        bond_energies_ev = self.bond_energies_ev + noise + noise.T
        site_count = int(rng.choice(self.site_counts))
        annealed = []
        for _ in range(rng.integers(1, 2 * MEAN_SUPERCELL_COUNT)):
            sites, site_species = self._sample_decoration(site_count, rng)
            uniforms = rng.random((SWAPS_PER_SITE * site_count, 3))
            _anneal_sites(site_species, sites.neighbor_indices, bond_energies_ev / std_ev, uniforms)
            energy_ev = (self._count_bonds(sites, site_species) * bond_energies_ev).sum()
            annealed.append((round(energy_ev, 6), sites, site_species))
        return self._build_crystal(*min(annealed, key=lambda entry: entry[0])[1:])

    def _sample_decoration(
        self, site_count: int, rng: np.random.Generator
    ) -> tuple[_Sites, np.ndarray]:
        compatible = [index for index, net in enumerate(_NETS) if site_count % len(net) == 0]
        net_index = int(rng.choice(compatible))
        cell_count = site_count // len(_NETS[net_index])
        sites = _build_supercell(net_index, *_sample_hermite_form(net_index, cell_count, rng))
        vacancies = np.full(site_count - len(self.numbers), self.species_count - 1)
        return sites, rng.permutation(np.concatenate([self.atom_species, vacancies]))

    def _build_crystal(self, sites: _Sites, site_species: np.ndarray) -> Crystal:
        occupied = np.argsort(site_species, kind="stable")[: len(self.numbers)]
        bond_a = 2 * covalent_radii[self.numbers].mean()
        positions_a = bond_a * sites.net.positions_a[occupied]
        return Crystal(self.numbers, bond_a * sites.net.cell_a, positions_a)

    def _count_bonds(self, sites: _Sites, site_species: np.ndarray) -> np.ndarray:
        pairs = site_species[:, None] * self.species_count + site_species[sites.neighbor_indices]
        counts = np.bincount(pairs.ravel(), minlength=self.species_count**2)
        return counts.reshape(self.species_count, -1) / 2

    def _fit_bond_energies(self, calculator: Calculator, rng: np.random.Generator) -> np.ndarray:
        probes = [
            self._sample_decoration(int(rng.choice(self.site_counts)), rng)
            for _ in range(PROBE_COUNT)
        ]
        crystals = [self._build_crystal(*probe) for probe in probes]
        energies_by_index = calculate_with_fallback(
            lambda indices: calculator.evaluate_crystals(crystals[indices]).energies_ev, PROBE_COUNT
        )
        energies_ev = np.array(list(energies_by_index.values()))
        counts = np.array(
            [self._count_bonds(*probes[index]).ravel() for index in energies_by_index]
        )
        counts -= counts.mean(0)
        # Ridge regularization, since a fixed composition makes the counts linearly dependent.
        normal_matrix = counts.T @ counts + 0.5 * np.eye(self.species_count**2)
        fitted = np.linalg.solve(normal_matrix, counts.T @ (energies_ev - energies_ev.mean()))
        return fitted.reshape(self.species_count, self.species_count)


def _sample_hermite_form(net_index: int, cell_count: int, rng: np.random.Generator) -> list[int]:
    """Return a random Hermite normal form: the diagonal, then the entries above it."""
    forms, cumulative_probabilities = _enumerate_hermite_forms(net_index, cell_count)
    return forms[cumulative_probabilities.searchsorted(rng.random())].tolist()


@cache
def _enumerate_hermite_forms(net_index: int, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all supercells of `cell_count` cells and their cumulative probabilities.

    Weighting by stabilizer order makes the symmetrically distinct supercells equally probable.
    """
    divisors = [n for n in range(1, cell_count + 1) if cell_count % n == 0]
    diagonals = (
        (cell_count // (b * c), b, c)
        for b in divisors
        for c in divisors
        if cell_count % (b * c) == 0
    )
    forms = np.array(
        [(a, b, c, *off_diagonal) for a, b, c in diagonals for off_diagonal in np.ndindex(b, c, c)]
    )
    matrices = np.zeros((len(forms), 3, 3))
    matrices[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] = forms
    inverses, stabilizer_orders = np.linalg.inv(matrices), np.zeros(len(forms))
    for rotation in SymmetryOperations(_NETS[net_index], 1e-5).rotations:
        lattice_rotation = (
            _NETS[net_index].cell_a @ rotation @ np.linalg.inv(_NETS[net_index].cell_a)
        )
        image = matrices @ lattice_rotation @ inverses
        stabilizer_orders += np.abs(image - image.round()).max((1, 2)) < 1e-6
    return forms, np.cumsum(stabilizer_orders) / stabilizer_orders.sum()


@lru_cache(maxsize=4096)
def _build_supercell(net_index: int, a: int, b: int, c: int, ab: int, ac: int, bc: int) -> _Sites:
    unit = _NETS[net_index]
    origins = np.indices((a, b, c)).reshape(3, -1).T @ unit.cell_a
    positions = (origins[:, None] + unit.positions_a).reshape(-1, 3)
    cell = np.array([[a, ab, ac], [0, b, bc], [0, 0, c]]) @ unit.cell_a
    sites = Crystal(np.zeros(len(positions), int), cell, positions).reduce_cell()
    neighbor_indices = find_neighbors(sites.cell_a[None], sites.positions_a[None], 1.1).indices[
        :, :4
    ]
    return _Sites(sites, np.ascontiguousarray(neighbor_indices))


@njit(cache=True)
def _anneal_sites(
    site_species: np.ndarray,
    neighbor_indices: np.ndarray,
    bond_energies: np.ndarray,
    uniforms: np.ndarray,
) -> None:
    """Apply Metropolis swaps in place, cooling from 1 to 0.1 in the unit of `bond_energies`."""
    for swap in range(len(uniforms)):
        i, j = (
            int(uniforms[swap, 0] * len(site_species)),
            int(uniforms[swap, 1] * len(site_species)),
        )
        if site_species[i] == site_species[j]:
            continue
        energy_change = 0.0
        for sign in (-1, 1):
            for k in range(4):
                energy_change += (
                    sign * bond_energies[site_species[i], site_species[neighbor_indices[i, k]]]
                )
                energy_change += (
                    sign * bond_energies[site_species[j], site_species[neighbor_indices[j, k]]]
                )
            site_species[i], site_species[j] = site_species[j], site_species[i]
        temperature = 0.1 ** (swap / len(uniforms))
        if energy_change <= 0 or uniforms[swap, 2] < np.exp(-energy_change / temperature):
            site_species[i], site_species[j] = site_species[j], site_species[i]
