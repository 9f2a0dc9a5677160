"""Projections of composition: a line for 2 elements, a triangle for 3, sections for 4."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

TRIANGLE_HEIGHT = 3**0.5 / 2
CORNERS = np.array([[0.5, TRIANGLE_HEIGHT], [0, 0], [1, 0]])
SECTION_EDGES = (0.0, 0.05, 0.3, 1.0)  # of the fourth element's fraction
SECTION_FRACTIONS = (0.0, 0.15, 0.45)


class Projection(NamedTuple):
    elements: tuple[str, ...]  # of the whole system
    section_axis: int | None = None  # of the element whose fraction selects the section
    section: int = 0

    @property
    def corners(self) -> list[str]:
        return [
            element for index, element in enumerate(self.elements) if index != self.section_axis
        ]

    @property
    def is_line(self) -> bool:
        return len(self.elements) == 2

    @property
    def name(self) -> str:
        if self.section_axis is None:
            return ""
        low, high = (100 * edge for edge in SECTION_EDGES[self.section : self.section + 2])
        return f"{low:g} to {high:g} % {self.elements[self.section_axis]}"

    def select_inside(self, fractions: np.ndarray) -> np.ndarray:
        if self.section_axis is None:
            return np.full(len(fractions), True)
        low, high = SECTION_EDGES[self.section : self.section + 2]
        return (low <= fractions[:, self.section_axis]) & (fractions[:, self.section_axis] < high)

    def project_fractions(self, fractions: np.ndarray) -> np.ndarray:
        """Return x and y, each between 0 and 1."""
        if self.is_line:
            return fractions @ [[0, 0], [1, 0]]
        if self.section_axis is not None:
            fractions = np.delete(fractions, self.section_axis, 1)
        return fractions / fractions.sum(1, keepdims=True) @ CORNERS

    def build_grid(self, step_count: int) -> np.ndarray:
        """Return atomic fractions that cover the projection."""
        if self.is_line:
            return np.linspace([1, 0], [0, 1], 4 * step_count + 1)
        rows = [
            (a, b, step_count - a - b)
            for a in range(step_count + 1)
            for b in range(step_count + 1 - a)
        ]
        if self.section_axis is None:
            return np.array(rows) / step_count
        fraction = SECTION_FRACTIONS[self.section]
        return np.insert(
            np.array(rows) / step_count * (1 - fraction), self.section_axis, fraction, 1
        )


def get_projections(elements: Sequence[str]) -> list[Projection]:
    """Sections are along the last element, whose corner is omitted: in B-C-N-O it is a gas."""
    if len(elements) < 4:
        return [Projection(tuple(elements))]
    return [Projection(tuple(elements), 3, section) for section in range(len(SECTION_FRACTIONS))]
