"""Parser for SHELX and AIRSS .res files. ASE's reader ignores their LATT and SYMM instructions."""

import re

import gemmi
import numpy as np
from ase.geometry import cellpar_to_cell

from bno_workflows.composition.formula import get_atomic_number
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.formats.space_groups import (
    OCCUPANCY_TOLERANCE,
    build_seitz_matrices,
    expand_sites,
)

CENTERINGS = "PIRFABC"  # by the absolute value of LATT, from 1


def parse_shelx(text: str) -> list[Crystal]:
    text = re.sub(r"!.*|=[ \t]*\n", "", re.sub(r"(?im)^(?:REM\b|#).*", "", text))
    *sections, remainder = re.split(r"(?im)^[ \t]*END\b.*", text)
    if re.search(r"(?im)^[ \t]*(?:TITL|CELL)\b", remainder):
        raise ValueError(f"structure {len(sections) + 1} is truncated: END is missing")
    return [_parse_section(section) for section in sections]


def _parse_section(section: str) -> Crystal:
    instructions: dict[str, list[list[str]]] = {"CELL": [], "LATT": [], "SYMM": [], "SFAC": []}
    site_rows = []
    header = re.search(r"(?im)^[ \t]*CELL\b", section)  # the title may span several lines
    for line in filter(str.strip, section[header.start() if header else 0 :].splitlines()):
        name, *arguments = line.upper().split()
        if name in instructions:
            instructions[name].append(arguments)
        elif not re.match(r"[A-Z.]{4}", name):  # every other instruction has four letters
            if len(arguments) < 4:
                raise ValueError(f"atom line {line!r} is truncated")
            site_rows.append([*arguments, "11"][:5])
    for name in "CELL", "LATT":
        if len(instructions[name]) != 1:
            raise ValueError(f"each structure needs one {name} instruction")
    symbols = [token for row in instructions["SFAC"] for token in row if token.isalpha()]
    elements = [get_atomic_number(symbols[int(row[0]) - 1].capitalize()) for row in site_rows]
    parameters = np.array(site_rows, float)[:, 1:]
    if np.abs(parameters).max() > 15:
        raise ValueError("a site refers to a free variable; only ordered structures are supported")
    parameters -= 10 * np.round(parameters / 10)  # adding 10 fixes a parameter in a refinement
    cell_a = cellpar_to_cell([float(value) for value in instructions["CELL"][0][1:7]])

    lattice_code = int(instructions["LATT"][0][0])
    inversion = "-" if lattice_code > 0 else ""
    lattice_operators = gemmi.symops_from_hall(f"{inversion}{CENTERINGS[abs(lattice_code) - 1]} 1")
    triplets = ["x,y,z", *("".join(row).lower() for row in instructions["SYMM"])]
    matrices = build_seitz_matrices(
        operator * gemmi.Op(triplet) for operator in lattice_operators for triplet in triplets
    )
    sites = Crystal.from_fractional_coordinates(elements, cell_a, parameters[:, :3])
    crystal, multiplicities = expand_sites(sites, matrices)
    # SHELX divides the occupancy by the order of the site symmetry, and AIRSS does not.
    occupancies = parameters[:, 3], parameters[:, 3] * len(matrices) / multiplicities
    if np.abs(np.array(occupancies) - 1).min(0).max() > OCCUPANCY_TOLERANCE:
        raise ValueError("a site is partially occupied; only ordered structures are supported")
    return crystal
