"""CIF parser. A file that leaves its space-group setting open is resolved or rejected."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import gemmi
import numpy as np
from ase.data import atomic_numbers
from ase.geometry import cellpar_to_cell

from bno_workflows.errors import BnoError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.formats import space_groups
from bno_workflows.structure.geometry import find_contacts
from bno_workflows.structure.validation import satisfies_min_distances

MAX_METRIC_ERROR = 0.01
EXACT_METRIC_ERROR = 1e-4
ATOM_COUNT_TOLERANCE = 0.3  # a formula may have rounded fractional subscripts
# An atom of these elements has at most four bonds to them that are as short as a double bond.
COVALENT_ELEMENTS = [atomic_numbers[symbol] for symbol in ("B", "C", "N", "O", "Si", "Ge")]
SHORT_BOND_RATIO = 0.9
MAX_SHORT_BOND_COUNT = 4
_CELL_TAGS = (
    *(f"_cell_length_{axis}" for axis in "abc"),
    *(f"_cell_angle_{angle}" for angle in ("alpha", "beta", "gamma")),
)
_STRUCTURE_TAG_PREFIXES = (*_CELL_TAGS, "_atom_site_", "_space_group_", "_symmetry_")

_logger = logging.getLogger(__name__)


class _Block:
    """A data block's values by lowercase tag. Unknown values (? and .) are empty strings."""

    def __init__(self, block: gemmi.cif.Block) -> None:
        self.name = block.name
        raw_columns = []
        for item in block:
            if isinstance(item.pair, tuple):
                raw_columns.append((item.pair[0], [item.pair[1]]))
            elif item.loop:
                values = item.loop.values
                for index, tag in enumerate(item.loop.tags):
                    raw_columns.append((tag, values[index :: item.loop.width()]))
        self._columns: dict[str, list[str]] = {}
        for tag, raw_column in raw_columns:
            key = tag.lower().replace(".", "_")
            column = [gemmi.cif.as_string(value).strip() for value in raw_column]
            is_conflict = self._columns.setdefault(key, column) != column
            if is_conflict and key.startswith(_STRUCTURE_TAG_PREFIXES):
                raise ValueError(f"block data_{self.name} gives {tag} twice")

    def get_column(self, *tags: str) -> list[str]:
        """Return the values of the first tag that has any."""
        return next((self._columns[tag] for tag in tags if any(self._columns.get(tag, ()))), [])

    def get_value(self, *tags: str) -> str:
        return next(iter(self.get_column(*tags)), "")

    def get_numbers(self, *tags: str) -> np.ndarray:
        """Return an array with a row for each tag."""
        columns = [self.get_column(tag) or [""] for tag in tags]
        for tag, column in zip(tags, columns, strict=True):
            for value in column:
                if not np.isfinite(gemmi.cif.as_number(value)):
                    raise ValueError(f"{tag} is {value or 'missing'}; a number is required")
        return np.array([[gemmi.cif.as_number(value) for value in column] for column in columns])


class _Setting(NamedTuple):
    name: str
    seitz_matrices: np.ndarray
    is_standard: bool = False


class _Candidate(NamedTuple):
    setting: _Setting
    crystal: Crystal
    multiplicities: np.ndarray


def parse_cif(text: str) -> list[Crystal]:
    header = re.search(r"(?im)^[ \t]*data_", text)
    ascii_text = text[header.start() if header else 0 :].encode("ascii", "replace").decode()
    crystals = []
    # Level 0 permits repeated block names, which concatenated files have.
    for block in map(_Block, gemmi.cif.read_string(ascii_text, check_level=0)):
        if block.get_column("_atom_site_fract_x", "_atom_site_cartn_x", "_atom_site_label"):
            try:
                crystals.append(_build_crystal(block))
            except (ValueError, RuntimeError, BnoError) as error:
                raise ValueError(f"block data_{block.name}: {error}") from error
        elif block.get_value(_CELL_TAGS[0]):
            _logger.warning("Skipped CIF block data_%s: it has a cell but no atoms.", block.name)
    return crystals


def _build_crystal(block: _Block) -> Crystal:
    sites = _read_sites(block)
    operators = _read_operators(block)
    candidates, errors = [], []
    for setting in _list_settings(block, operators):
        try:
            metric_error = space_groups.compute_metric_error(sites.cell_a, setting.seitz_matrices)
            if metric_error > MAX_METRIC_ERROR:
                raise BnoError("the cell parameters do not have that symmetry")
            crystal, multiplicities = space_groups.expand_sites(sites, setting.seitz_matrices)
            candidate = _Candidate(setting, crystal, multiplicities)
            _validate_composition(block, crystal)
            if not operators and not _has_listed_multiplicities(block, candidate):
                raise BnoError(f"the site multiplicities {multiplicities} are not those listed")
            candidates.append(candidate)
        except BnoError as error:
            errors.append(f"with {setting.name}, {str(error).rstrip('.')}")
    if not candidates:
        raise ValueError("; ".join(errors[:3]))
    return _select_crystal(block, candidates)


def _read_sites(block: _Block) -> Crystal:
    cell_parameters = block.get_numbers(*_CELL_TAGS)[:, 0]
    if not (cell_parameters.min() > 0 and gemmi.UnitCell(*cell_parameters).volume > 0):
        raise ValueError(f"the cell parameters {cell_parameters} enclose no volume")
    cell_a = cellpar_to_cell(cell_parameters)
    if block.get_column("_atom_site_cartn_x") and not block.get_column("_atom_site_fract_x"):
        coordinates = _convert_cartesian_coordinates(block, cell_a)
    else:
        coordinates = block.get_numbers(*(f"_atom_site_fract_{axis}" for axis in "xyz")).T
    for occupancy in filter(None, block.get_column("_atom_site_occupancy")):
        if not abs(gemmi.cif.as_number(occupancy) - 1) <= space_groups.OCCUPANCY_TOLERANCE:
            raise ValueError(
                f"a site is partially occupied (_atom_site_occupancy is {occupancy}); only "
                "ordered structures are supported"
            )
    labels = block.get_column("_atom_site_label", "_atom_site_type_symbol")
    symbols = block.get_column("_atom_site_type_symbol", "_atom_site_label")
    if len(symbols) != len(coordinates):
        raise ValueError("each site needs _atom_site_type_symbol or _atom_site_label")
    formula = _read_formula(block)
    elements = [
        _parse_element(symbol or label, formula)
        for symbol, label in zip(symbols, labels, strict=True)
    ]
    return Crystal.from_fractional_coordinates(elements, cell_a, coordinates)


def _convert_cartesian_coordinates(block: _Block, cell_a: np.ndarray) -> np.ndarray:
    """Apply the file's transformation, or else put a along x and b in the xy plane."""
    positions_a = block.get_numbers(*(f"_atom_site_cartn_{axis}" for axis in "xyz")).T
    for name in "fract_tran", "fract_transf", "cartn_tran", "cartn_transf":
        prefix = f"_atom_sites_{name}"
        if block.get_value(f"{prefix}_matrix_11"):
            tags = (f"{prefix}_matrix_{row}{column}" for row in "123" for column in "123")
            matrix = block.get_numbers(*tags).reshape(3, 3)
            vector = np.zeros(3)
            if block.get_value(f"{prefix}_vector_1"):
                vector = block.get_numbers(*(f"{prefix}_vector_{row}" for row in "123"))[:, 0]
            if name.startswith("fract"):
                return positions_a @ matrix.T + vector
            return (positions_a - vector) @ np.linalg.inv(matrix).T
    if block.get_value("_atom_sites_cartn_transform_axes"):
        raise ValueError("_atom_sites_Cartn_transform_axes needs _atom_sites_Cartn_tran_matrix")
    return positions_a @ np.linalg.inv(cell_a)


def _parse_element(label: str, formula: dict[int, float]) -> int:
    """Read a label such as B1, N3- or CA2. The formula decides between Ca and C."""
    prefixes = label[:2].capitalize(), label[:1].upper()
    matches = [atomic_numbers[prefix] for prefix in prefixes if atomic_numbers.get(prefix)]
    if not matches:
        raise ValueError(f"site {label!r} names no element")
    return next((number for number in matches if number in formula), matches[0])


def _read_formula(block: _Block) -> dict[int, float]:
    """Return subscripts by atomic number; empty unless the formula is a plain sum."""
    text = block.get_value("_chemical_formula_sum")
    term_pattern = r"([A-Z][a-z]?)(\d*\.?\d+)?\s*"
    formula: dict[int, float] = defaultdict(float)
    if re.fullmatch(f"(?:{term_pattern})+", text):
        for symbol, subscript in re.findall(term_pattern, text):
            if symbol not in atomic_numbers:
                return {}
            formula[atomic_numbers[symbol]] += float(subscript or 1)
    return formula


def _read_formula_unit_count(block: _Block) -> float:
    """Return Z, or 0 if it is not given."""
    return gemmi.cif.as_number(block.get_value("_cell_formula_units_z"), 0)


def _read_operators(block: _Block) -> list[gemmi.Op]:
    """Return the operators that the file lists, or else those of its Hall symbol."""
    triplets = block.get_column("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
    if triplets:
        return [gemmi.Op(triplet.lower()) for triplet in triplets]
    if symbol := block.get_value("_space_group_name_hall", "_symmetry_space_group_name_hall"):
        return list(gemmi.symops_from_hall(symbol.replace("_", " ")))
    return []


def _list_settings(block: _Block, operators: list[gemmi.Op]) -> list[_Setting]:
    symbol = block.get_value(
        "_space_group_name_h-m_alt",
        "_symmetry_space_group_name_h-m",
        "_space_group_name_h-m_full",
        "_space_group_name_h-m_ref",
        "_space_group_name_h-m",
    )
    number = block.get_value("_space_group_it_number", "_symmetry_int_tables_number")
    setting_code = block.get_value("_space_group_it_coordinate_system_code")
    groups = space_groups.find_settings(symbol or number, setting_code)
    standard_symbol = groups[0].hm if groups else None
    if groups and number.isdigit() and int(number) != groups[0].number:
        groups = groups + space_groups.find_settings(number, setting_code)
        standard_symbol = None
    settings = []
    if operators:
        triplets = _get_triplets(operators)
        with suppress(RuntimeError):  # gemmi raises if the operators generate no finite group
            closure = gemmi.GroupOps(operators)
            closure.add_missing_elements()
            if _get_triplets(list(closure)) == triplets:
                matrices = space_groups.build_seitz_matrices(operators)
                settings.append(_Setting("the listed operators", matrices))
        # Some programs list only the identity or the centering beside the true symbol.
        groups = [group for group in groups if triplets < _get_triplets(list(group.operations()))]
    for group in groups:
        matrices = space_groups.build_seitz_matrices(group.operations())
        is_standard = not operators and group.hm == standard_symbol
        settings.append(_Setting(f"'{group.xhm()}'", matrices, is_standard))
    if settings:
        return settings
    if operators:
        raise ValueError(f"the {len(operators)} listed symmetry operators do not form a group")
    if symbol or number:
        raise ValueError(f"space group {symbol or number!r} is unknown; list its operators")
    if _read_formula(block) and _read_formula_unit_count(block):  # these will confirm P1
        return [_Setting("no space group", np.eye(4)[None])]
    raise ValueError(
        "no space group is given; if all atoms are listed, add _space_group_name_H-M_alt 'P 1'"
    )


def _get_triplets(operators: list[gemmi.Op]) -> set[str]:
    return {operator.wrap().triplet() for operator in operators}


def _validate_composition(block: _Block, crystal: Crystal) -> None:
    formula = _read_formula(block)
    subscript_sum = sum(formula.values())
    if not subscript_sum:
        return
    unit_count = _read_formula_unit_count(block)
    factors = [unit_count or len(crystal) / subscript_sum]
    # pymatgen writes the formula of the whole cell beside the Z of the reduced formula.
    if unit_count and all(subscript % unit_count == 0 for subscript in formula.values()):
        factors.append(1)
    counts = Counter(crystal.numbers.tolist())
    for factor in factors:
        differences = (abs(counts[z] - factor * formula.get(z, 0)) for z in {*counts, *formula})
        if max(differences) < ATOM_COUNT_TOLERANCE:
            return
    raise BnoError(
        f"the atoms {crystal.formula} do not match _chemical_formula_sum "
        f"{block.get_value('_chemical_formula_sum')!r}"
        + (f" and _cell_formula_units_Z {unit_count:g}" if unit_count else "")
    )


def _has_listed_multiplicities(block: _Block, candidate: _Candidate) -> bool:
    column = block.get_column(
        "_atom_site_site_symmetry_multiplicity",
        "_atom_site_symmetry_multiplicity",
        "_atom_site_wyckoff_symbol",
        "_atom_site_wyckoff_label",
    )
    listed = np.array([int(re.sub(r"\D.*", "", value) or 0) for value in column])
    if not (listed > 1).any():  # some programs write 1 for every site
        return True
    actual = candidate.multiplicities
    # SHELXL-97 writes the order of the site symmetry instead.
    conventions = [actual, len(candidate.setting.seitz_matrices) // actual]
    if candidate.setting.name.endswith(":R'"):
        conventions.append(3 * actual)  # that of the hexagonal cell
    return any(((listed == expected) | (listed == 0)).all() for expected in conventions)


def _select_crystal(block: _Block, candidates: list[_Candidate]) -> Crystal:
    """Apply criteria of decreasing strength until the remaining settings give one crystal."""
    cell_a = candidates[0].crystal.cell_a
    criteria: list[Callable[[_Candidate], bool]] = [
        lambda candidate: _has_listed_multiplicities(block, candidate),
        lambda candidate: _has_possible_bonds(candidate.crystal),
        lambda candidate: (
            space_groups.compute_metric_error(cell_a, candidate.setting.seitz_matrices)
            < EXACT_METRIC_ERROR
        ),
    ]
    for criterion in criteria:
        if _is_unambiguous(candidates):
            break
        candidates = list(filter(criterion, candidates)) or candidates
    if _is_unambiguous(candidates):
        return candidates[0].crystal
    standard = [candidate for candidate in candidates if candidate.setting.is_standard]
    if standard and _is_unambiguous(standard):
        _logger.warning(
            "CIF block data_%s names no axes, so the standard setting %s applies.",
            block.name,
            standard[0].setting.name,
        )
        return standard[0].crystal
    options = ", ".join(f"{setting.name} ({crystal.formula})" for setting, crystal, _ in candidates)
    raise ValueError(
        f"the space-group setting is ambiguous between {options}; name the setting or list all "
        "of its operators"
    )


def _has_possible_bonds(crystal: Crystal) -> bool:
    crystal = crystal.reduce_cell()
    if not satisfies_min_distances(crystal):
        return False
    neighbors, is_short = find_contacts(crystal, SHORT_BOND_RATIO)
    is_covalent = np.isin(crystal.numbers, COVALENT_ELEMENTS)
    bond_counts = (is_short & is_covalent[neighbors.indices]).sum(1)
    return bool((bond_counts[is_covalent] <= MAX_SHORT_BOND_COUNT).all())


def _is_unambiguous(candidates: list[_Candidate]) -> bool:
    first = candidates[0].crystal
    coordinates = first.fractional_coordinates
    for _, other, _ in candidates[1:]:
        if other.formula != first.formula:
            return False
        for atomic_number, site in zip(other.numbers, other.fractional_coordinates, strict=True):
            offsets = coordinates[first.numbers == atomic_number] - site
            if not space_groups.find_coincident(offsets, first.cell_a).any():
                return False
    return True
