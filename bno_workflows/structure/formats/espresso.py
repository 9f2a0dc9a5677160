"""Parser for Quantum ESPRESSO pw.x input files."""

import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.geometry import cellpar_to_cell
from ase.units import Bohr

from bno_workflows.composition.formula import get_atomic_number
from bno_workflows.structure.crystal import Crystal


def parse_espresso_input(text: str) -> list[Crystal]:
    from ase.io import espresso  # slow to import

    if len(re.findall(r"(?im)^[ \t]*(?:&system|ATOMIC_POSITIONS)\b", text)) != 2:
        raise ValueError("exactly one &SYSTEM namelist and one ATOMIC_POSITIONS card are required")
    namelists, card_lines = espresso.read_fortran_namelist(io.StringIO(text))
    system = {key.lower().replace(" ", ""): value for key, value in namelists["system"].items()}
    if system.get("space_group"):
        raise ValueError(f"space_group = {system['space_group']} is not supported; list all atoms")
    card_lines = [_normalize_card_line(line) for line in card_lines]
    alat_a = system["celldm(1)"] * Bohr if system.get("celldm(1)") else system.get("a")
    if system["ibrav"] == 0:
        cell_a = espresso.get_cell_parameters(card_lines, alat=alat_a)[0]
        if cell_a is None:
            raise ValueError("ibrav = 0 requires a CELL_PARAMETERS card")
        alat_a = alat_a or np.linalg.norm(cell_a[0])
    elif alat_a:
        cell_a = alat_a * _build_bravais_lattice(system)
    else:
        raise ValueError(f"ibrav = {system['ibrav']} requires celldm(1) or A")
    sites = espresso.get_atomic_positions(card_lines, system["nat"], cell=cell_a, alat=alat_a)
    header_index = next(i for i, line in enumerate(card_lines) if line.startswith("ATOMIC_POS"))
    rows = [line.split() for line in card_lines[header_index + 1 :] if line[:1].isalpha()]
    if len(rows) > len(sites) and len(rows[len(sites)][0]) <= 3:  # card names are longer
        raise ValueError(f"ATOMIC_POSITIONS has more atoms than nat = {system['nat']}")
    elements = [get_atomic_number(espresso.label_to_symbol(site[0])) for site in sites]
    return [Crystal(np.array(elements), np.array(cell_a), np.array([site[1] for site in sites]))]


def _normalize_card_line(line: str) -> str:
    """ASE recognizes neither comments, lowercase card names nor Fortran exponents."""
    line = re.sub(r"[!#].*", "", line).strip()
    if line.lower().startswith(("atomic_positions", "cell_parameters")):
        return line.upper()
    return re.sub(r"(?<=[\d.])[dD](?=[-+]?\d)", "e", line)


def _build_bravais_lattice(system: Mapping[str, Any]) -> np.ndarray:
    """Return the lattice vectors of `ibrav` in units of alat, as INPUT_PW defines them."""
    ibrav = system["ibrav"]
    if system.get("celldm(1)"):
        b, c, *cosines = (system.get(f"celldm({index})", 0) for index in range(2, 7))
    else:
        b, c = (system.get(key, 0) / system["a"] for key in "bc")
        keys = ("cosbc", "cosac", "cosab") if ibrav == 14 else ("cosab", "cosac", "cosbc")
        cosines = [system.get(key, 0) for key in keys]
    if ibrav == 14:
        return cellpar_to_cell([1, b, c, *np.degrees(np.arccos(cosines))])
    cos_ab, cos_ac = cosines[:2]
    sin_ab, sin_ac = np.sqrt(1 - np.square(cosines[:2]))
    if abs(ibrav) == 5:
        x, y, z = np.sqrt([(1 - cos_ab) / 2, (1 - cos_ab) / 6, (1 + 2 * cos_ab) / 3])
        if ibrav == 5:
            return np.array([[x, -y, z], [0, 2 * y, z], [-x, -y, z]])
        return (z + 2**0.5 * y - 3 * 2**0.5 * y * np.eye(3)) / 3**0.5
    lattices = {
        1: np.eye(3),
        2: np.array([[-1, 0, 1], [0, 1, 1], [-1, 1, 0]]) / 2,
        3: np.array([[1, 1, 1], [-1, 1, 1], [-1, -1, 1]]) / 2,
        -3: np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]) / 2,
        4: np.array([[1, 0, 0], [-1 / 2, 3**0.5 / 2, 0], [0, 0, c]]),
        6: np.diag([1, 1, c]),
        7: np.array([[1, -1, c], [1, 1, c], [-1, -1, c]]) / 2,
        8: np.diag([1, b, c]),
        9: np.array([[1, b, 0], [-1, b, 0], [0, 0, 2 * c]]) / 2,
        -9: np.array([[1, -b, 0], [1, b, 0], [0, 0, 2 * c]]) / 2,
        91: np.array([[2, 0, 0], [0, b, -c], [0, b, c]]) / 2,
        10: np.array([[1, 0, c], [1, b, 0], [0, b, c]]) / 2,
        11: np.array([[1, b, c], [-1, b, c], [-1, -b, c]]) / 2,
        12: np.array([[1, 0, 0], [b * cos_ab, b * sin_ab, 0], [0, 0, c]]),
        -12: np.array([[1, 0, 0], [0, b, 0], [c * cos_ac, 0, c * sin_ac]]),
        13: np.array([[1 / 2, 0, -c / 2], [b * cos_ab, b * sin_ab, 0], [1 / 2, 0, c / 2]]),
    }
    if ibrav not in lattices:  # the vectors of -13 depend on the version of pw.x
        raise ValueError(f"ibrav = {ibrav} is not supported; use ibrav = 0 and CELL_PARAMETERS")
    return lattices[ibrav]
