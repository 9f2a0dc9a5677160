"""Parser for extended XYZ files."""

import io
from collections.abc import Iterable, Iterator
from itertools import islice

from ase import Atoms

from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.validation import convert_structure


def iter_extxyz_frames(lines: Iterable[str]) -> Iterator[Atoms]:
    """Yield every frame. ASE alone stops without an error at a blank line between frames."""
    from ase.io.extxyz import read_xyz  # slow to import

    line_iterator = iter(lines)
    for count_line in filter(str.strip, line_iterator):
        if not count_line.strip().isdigit():
            raise ValueError(f"expected an atom count, found {count_line.strip()[:40]!r}")
        frame_lines = islice(line_iterator, int(count_line) + 1)
        yield from read_xyz(io.StringIO(count_line + "".join(frame_lines)), 0)


def parse_extxyz(text: str) -> list[Crystal]:
    return [convert_structure(atoms) for atoms in iter_extxyz_frames(io.StringIO(text))]
