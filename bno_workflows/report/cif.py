"""CIF files with the space group and the Wyckoff sites."""

from collections import Counter

from ase.data import chemical_symbols
from ase.geometry import cell_to_cellpar

from bno_workflows.schemas.base import StructureDict
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.standard_cell import standardize_cell

FRAME_COMMENT = "# Elastic constants refer to the IEEE frame: z along c, x in the plane of a and c."
_CELL_TAGS = "length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"
_SITE_TAGS = (
    "label",
    "type_symbol",
    "symmetry_multiplicity",
    "Wyckoff_symbol",
    "fract_x",
    "fract_y",
    "fract_z",
    "occupancy",
)


def format_cif(structure: StructureDict, name: str) -> str:
    """Format the standard cell of `structure` as the data block `name`."""
    standard = standardize_cell(Crystal.from_dict(structure))
    crystal, setting = standard.crystal, standard.setting
    symbols = [chemical_symbols[number] for number in crystal.numbers]
    formula = " ".join(f"{symbol}{count}" for symbol, count in Counter(symbols).items())
    parameters = zip(_CELL_TAGS, cell_to_cellpar(crystal.cell_a), strict=True)
    lines = [
        FRAME_COMMENT,
        f"data_{name}",
        f"_chemical_formula_sum '{formula}'",
        *(f"_cell_{tag} {value:.8f}" for tag, value in parameters),
        f"_cell_volume {crystal.volume_a3:.6f}",
        f"_space_group_IT_number {setting.number}",
        f"_space_group_name_H-M_alt '{setting.hm}'",
        f"_space_group_name_Hall '{setting.hall}'",
        "loop_",
        "_space_group_symop_operation_xyz",
        *(f"'{operation.triplet()}'" for operation in setting.operations()),
        "loop_",
        *(f"_atom_site_{tag}" for tag in _SITE_TAGS),
    ]
    site_counts: Counter[str] = Counter()
    coordinates = crystal.fractional_coordinates.round(8) % 1
    for index, multiplicity, letter in standard.list_wyckoff_sites():
        symbol = symbols[index]
        site_counts[symbol] += 1
        position = " ".join(f"{value:.8f}" for value in coordinates[index])
        lines.append(f"{symbol}{site_counts[symbol]} {symbol} {multiplicity} {letter} {position} 1")
    return "\n".join(lines) + "\n"
