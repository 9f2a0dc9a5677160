"""Space-group symbols, settings and dialects of CIF files."""

import gemmi
import numpy as np
import pytest
import spglib

from bno_workflows.structure.formats.cif import parse_cif
from bno_workflows.structure.formats.space_groups import build_seitz_matrices, find_settings
from bno_workflows.structure.geometry import find_space_group

SYMBOL_TAG = "_symmetry_space_group_name_H-M"
OPERATOR_LOOP = "loop_ _symmetry_equiv_pos_as_xyz"
DIAMOND_CELL = (3.567, 3.567, 3.567, 90, 90, 90)
EIGHTH = "C1 0.125 0.125 0.125"
GENERAL_SITE = np.array([0.0613, 0.2217, 0.3719])


def format_cif(header, sites, cell=DIAMOND_CELL, extra_tag=""):
    names = "length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"
    cell_lines = "".join(f"_cell_{name} {value}\n" for name, value in zip(names, cell, strict=True))
    site_tags = " ".join(
        f"_atom_site_{name}" for name in ("label", "fract_x", "fract_y", "fract_z")
    )
    return f"data_x\n{header}\n{cell_lines}loop_ {site_tags} {extra_tag}\n{sites}\n"


def get_operator_set(rotations, translations):
    rows = np.hstack([np.reshape(rotations, (-1, 9)), np.rint(24 * translations) % 24])
    return set(map(tuple, rows.tolist()))


def test_every_tabulated_setting_has_the_operators_of_spglib():
    for hall_number in range(1, 531):
        group_type = spglib.get_spacegroup_type(hall_number)
        expected = get_operator_set(**spglib.get_symmetry_from_database(hall_number))
        for symbol in group_type.international_full, str(group_type.number):
            setting = find_settings(symbol, group_type.choice)[0]
            matrices = build_seitz_matrices(setting.operations())
            actual = get_operator_set(matrices[:, :3, :3], matrices[:, :3, 3])
            assert actual == expected, (symbol, group_type.choice)


def check_general_orbit(hall_number, header):
    """Compare the parsed cell with the orbit under the operators in spglib's database."""
    symmetry = spglib.get_symmetry_from_database(hall_number)
    rotations = symmetry["rotations"]
    general_metric = np.array([[400, -30, -70], [-30, 500, -50], [-70, -50, 700]])
    metric = (rotations.transpose(0, 2, 1) @ general_metric @ rotations).mean(0)
    lengths = np.sqrt(metric.diagonal())
    angles = np.degrees(np.arccos((metric / np.outer(lengths, lengths))[[1, 0, 0], [2, 2, 1]]))
    site = "C1 {} {} {}".format(*GENERAL_SITE)
    (crystal,) = parse_cif(format_cif(header, site, (*lengths, *angles)))
    offsets = crystal.fractional_coordinates[:, None] - (
        rotations @ GENERAL_SITE + symmetry["translations"]
    )
    assert len(crystal) == len(rotations), header
    assert np.abs(offsets - offsets.round()).max(2).min(0).max() < 1e-9, header


@pytest.mark.parametrize("hall_number", range(2, 531, 12))
def test_symbol_and_hall_symbol_give_the_general_orbit(hall_number):
    symbol = list(gemmi.spacegroup_table())[hall_number - 1].xhm()
    hall_symbol = spglib.get_spacegroup_type(hall_number).hall_symbol
    check_general_orbit(hall_number, f"{SYMBOL_TAG} '{symbol}'")
    check_general_orbit(hall_number, f"_space_group_name_Hall '{hall_symbol}'")


@pytest.mark.parametrize(
    ("symbol", "hall_number"),
    [
        ("F d -3 m S", 525),
        ("FD3-MZ", 526),
        ("F d 3 m (origin choice 2)", 526),
        ("F 41/d -3 2/m :2", 526),
        ("R -3 m H", 458),
        ("R-3m", 458),
        ("R-3m", 459),
        ("R -3 2/m R", 459),
        ("C m c a", 304),
        ("Cmce", 304),
        ("P2(1)/n", 82),
        ("P 21/n", 85),
        ("P 21/b", 86),
        ("P6_3/mmc", 488),
        ("Pbnm", 294),
        ("F43m", 512),
        ("62", 292),
    ],
)
def test_symbol_spellings_give_the_general_orbit(symbol, hall_number):
    check_general_orbit(hall_number, f"{SYMBOL_TAG} '{symbol}'")


@pytest.mark.parametrize(
    "text",
    [
        format_cif(f"{SYMBOL_TAG} Fd-3m", "C1 0 0 0"),
        format_cif(f"{SYMBOL_TAG} Fd-3m", EIGHTH),
        format_cif(
            "_space_group_IT_number 227", f"{EIGHTH} 8", extra_tag="_atom_site_Wyckoff_symbol"
        ),
        format_cif("_space_group.IT_number 227 _space_group.IT_coordinate_system_code 2", EIGHTH),
        format_cif(
            f"{SYMBOL_TAG} Fd-3m:2 {OPERATOR_LOOP} x,y,z", f"{EIGHTH}\nC2 .875 .875 .875"
        ).replace("data_x", "data_x _chemical_formula_sum C _cell_formula_units_Z 8"),
        format_cif(f"{SYMBOL_TAG} Fd-3m:2 _chemical_formula_sum C", "CA1 0.12(1) 0.13 0.125"),
        "Supplement\ndata_global\n_publ_section_title\n;\nÅ\n;\n"
        + format_cif(f"{SYMBOL_TAG} Fd-3m:2", EIGHTH)
        + "data_profile\nloop_ _pd_meas_counts_total 1 2 3\n",
    ],
    ids=range(7),
)
def test_diamond_descriptions_give_diamond(text):
    (crystal,) = parse_cif(text)
    assert (crystal.formula, find_space_group(crystal)[0]) == ("C8", "Fd-3m")


def test_cartesian_coordinates_follow_the_transformation_matrix():
    matrix = np.array([[0, 0.25, 0], [0, 0, 0.2], [0.5, 0, 0]])
    tags = "".join(
        f"_atom_sites_fract_tran_matrix_{row + 1}{column + 1} {value}\n"
        for (row, column), value in np.ndenumerate(matrix)
    )
    text = format_cif(f"{SYMBOL_TAG} P1\n{tags}", "C1 1 1 1", (4, 5, 2, 90, 90, 90))
    (crystal,) = parse_cif(text.replace("_atom_site_fract", "_atom_site_Cartn"))
    assert crystal.fractional_coordinates[0] == pytest.approx([0.25, 0.2, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_cif(f"{SYMBOL_TAG} P1 _cell_length_a 9", EIGHTH), "_cell_length_a twice"),
        (format_cif("", EIGHTH), "no space group is given"),
        (format_cif(f"{SYMBOL_TAG} 'Q 7'", EIGHTH), "'Q 7' is unknown"),
        (format_cif(f"{SYMBOL_TAG} 'P n m a S'", EIGHTH), "unknown"),
        (format_cif(f"{SYMBOL_TAG} 'R -3 m HR'", EIGHTH), "unknown"),
        (format_cif(f"{SYMBOL_TAG} 'C 1 21/c 1'", EIGHTH), "unknown"),
        (format_cif(f"{SYMBOL_TAG} P63mc", EIGHTH), "do not have that symmetry"),
        (format_cif(f"{SYMBOL_TAG} Fd-3m", EIGHTH, (9, 9, 9, 90, 90, 90)), "ambiguous"),
        (format_cif(f"{SYMBOL_TAG} Fd-3m:2 {OPERATOR_LOOP} x,y,z", EIGHTH), "ambiguous"),
        (format_cif(f"{OPERATOR_LOOP} x,y,z y,z,x", EIGHTH), "do not form a group"),
        (
            format_cif(
                f"{SYMBOL_TAG} Fd-3m:1 _chemical_formula_sum C _cell_formula_units_Z 8", EIGHTH
            ),
            "C16 do not match",
        ),
        (
            format_cif(
                f"{SYMBOL_TAG} Fd-3m:1", f"{EIGHTH} 8a", extra_tag="_atom_site_Wyckoff_label"
            ),
            "multiplicities",
        ),
        (
            format_cif(f"{SYMBOL_TAG} P1", f"{EIGHTH} 0.5", extra_tag="_atom_site_occupancy"),
            "partially occupied",
        ),
        (format_cif(f"{SYMBOL_TAG} P1", "C1 0,5 0 0"), "_atom_site_fract_x is 0,5"),
    ],
    ids=lambda value: value[-20:],
)
def test_inconsistent_or_ambiguous_file_is_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        parse_cif(text)
