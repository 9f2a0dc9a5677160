"""A crystal as balls, sticks and vacancies, for figures and the interactive viewer."""

from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.data.colors import jmol_colors

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import MAX_BOND_RATIO, find_vacancies_a, is_in_contact

MIN_EDGE_LENGTH_A = 6.0
MAX_ATOM_COUNT = 160
_ELEMENT_COLORS = {5: "#009e73", 6: "#555555", 7: "#0072b2", 8: "#d55e00"}


class BallAndStickModel(NamedTuple):
    """Centered, with the longest edge horizontal and the shortest along the line of sight."""

    elements: list[str]
    colors: list[str]
    positions_a: np.ndarray
    bonds: np.ndarray  # pairs of atoms
    vacancies_a: np.ndarray
    edges_a: np.ndarray  # (12, 2, 3), of one cell

    @classmethod
    def from_crystal(cls, crystal: Crystal) -> BallAndStickModel:
        """Repeat the cell of `crystal`, which is also the cell that is outlined."""
        cell_a, repeats = crystal.cell_a, np.ones(3, int)
        while True:
            lengths_a = repeats * np.linalg.norm(cell_a, axis=1)
            next_repeats = repeats + (np.arange(3) == lengths_a.argmin())
            if (
                lengths_a.min() >= MIN_EDGE_LENGTH_A
                or next_repeats.prod() * len(crystal) > MAX_ATOM_COUNT
            ):
                break
            repeats = next_repeats
        shifts_a = np.array([*np.ndindex(*repeats)]) @ cell_a
        numbers = np.tile(crystal.numbers, len(shifts_a))
        positions_a, vacancies_a = (
            (shifts_a[:, None] + points_a).reshape(-1, 3)
            for points_a in (crystal.positions_a, find_vacancies_a(crystal))
        )
        bonded = is_in_contact(positions_a[:, None] - positions_a, numbers, numbers, MAX_BOND_RATIO)
        corners = np.array([*product((0, 1), repeat=3)])
        edges = [(a, b) for a, b in combinations(corners, 2) if np.abs(a - b).sum() == 1]
        sorted_vectors_a = cell_a[np.argsort(np.linalg.norm(cell_a, axis=1))]
        axes = np.linalg.qr(sorted_vectors_a[[0, 2, 1]].T)[0][:, [1, 2, 0]]
        axes[:, 2] *= np.sign(np.linalg.det(axes))  # never a mirror image

        def transform_points(points_a: np.ndarray) -> np.ndarray:
            return (points_a - positions_a.mean(0)) @ axes

        return cls(
            [chemical_symbols[z] for z in numbers],
            [get_element_color(z) for z in numbers],
            transform_points(positions_a),
            np.argwhere(np.triu(bonded, 1)),
            transform_points(vacancies_a),
            transform_points(np.array(edges) @ cell_a),
        )

    def to_json_dict(self) -> dict[str, Any]:
        return {
            key: value.round(3).tolist() if isinstance(value, np.ndarray) else value
            for key, value in self._asdict().items()
        }


def get_element_color(atomic_number: int) -> str:
    return (
        _ELEMENT_COLORS.get(atomic_number)
        or "#" + bytes((255 * jmol_colors[atomic_number]).astype(np.uint8)).hex()
    )
