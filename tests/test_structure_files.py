"""Reading POSCAR, extended XYZ, SHELX, pw.x and JSON files, and search seeds."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pymatgen.core import Lattice, Structure

from bno_workflows import BnoError, Settings, evaluate_structures
from bno_workflows.composition.formula import parse_formula
from bno_workflows.search.seeds import check_seeds, select_seeds, select_system_seeds
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_space_group
from bno_workflows.structure.io import read_structures
from bno_workflows.structure.validation import validate_structure

INPUT_DIRECTORY = Path(__file__).parent / "input_files"
C_BN = Structure.from_spacegroup(216, Lattice.cubic(3.62), "BN", [[0, 0, 0], [0.25] * 3])
POSCAR, CIF, JSON = (C_BN.to(fmt=file_format) for file_format in ("poscar", "cif", "json"))
POSCAR_LINES = POSCAR.splitlines(keepends=True)
UNLABELED_SITES = "".join(line.rstrip("BN\n") + "\n" for line in POSCAR_LINES[8:])
VASP4_BODY = "".join(POSCAR_LINES[1:5] + POSCAR_LINES[6:8])
CARTESIAN_SITES = "".join(f"{x} {y} {z}\n" for x, y, z in C_BN.cart_coords / [2, 1, 4])
VELOCITIES = "0 0 0.1\n" * 8
EXTXYZ, RES = ((INPUT_DIRECTORY / name).read_text() for name in ("cbn.extxyz", "cbn.res"))
SYMMETRIC_RES = """TITL face-centered, with a twofold axis
CELL 0.71 3.62 3.62 3.62 90 90 90
ZERR 4 0.001 0.001 0.001 0 0 0
LATT -4
SYMM -X, -Y, Z
SFAC B N
UNIT 4 4
B1 1 10.0 10.0 0.0 10.5 0.01 0.01 =
   0.01 0 0 0
N1 2 0.25 0.25 0.25 10.5 0.01
HKLF 4
END
Q1 1 0.1 0.2 0.3 11.0 0.05 0.2
"""
PW_INPUT = """&control
/
&SYSTEM
  nat = 2, ntyp = 2, {system}
/
ATOMIC_SPECIES
B 10.8 B.upf
N 14.0 N.upf
ATOMIC_POSITIONS {units}
B 0 0 0
N 0.25d0 1/4 0.25 ! comment
K_POINTS gamma
{cell}
"""
FCC_CARD = "CELL_PARAMETERS {}\n0 {a} {a}\n{a} 0 {a}\n{a} {a} 0"


def format_pw_input(system, units="crystal", cell=""):
    return PW_INPUT.format(system=system, units=units, cell=cell)


def read_content(directory, name, content):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_structures(directory / name)


@pytest.mark.parametrize(
    ("name", "formula", "space_group", "volume_a3"),
    [
        ("diamond-origin2.cif", "C8", "Fd-3m", 45.38),
        ("diamond-plain-8th.cif", "C8", "Fd-3m", 45.38),
        ("alphaB-rhomb.cif", "B12", "R-3m", 87.39),
        ("alphaB-rhomb-plain.cif", "B12", "R-3m", 87.39),
        ("wbn-digits3.cif", "B2N2", "P6_3mc", 23.76),
        ("cbn-all-atoms-and-symops.cif", "B4N4", "F-43m", 47.24),
        ("cbn-occ-unknown.cif", "B4N4", "F-43m", 47.24),
        ("cbn-cartesian.cif", "B4N4", "F-43m", 47.24),
        ("comments.vasp", "BN", "F-43m", 11.81),
        ("vasp4-title.vasp", "BN", "F-43m", 11.81),
        ("three-scales.vasp", "BN", "F-43m", 11.81),
        ("POSCAR.txt", "BN", "F-43m", 11.81),
        ("cbn.extxyz", "BN", "F-43m", 11.81),
        ("cbn.res", "BN", "F-43m", 11.81),
    ],
)
def test_read_structures_returns_the_described_crystal(name, formula, space_group, volume_a3):
    (crystal,) = map(validate_structure, read_structures(INPUT_DIRECTORY / name))
    assert (crystal.formula, find_space_group(crystal)[0]) == (formula, space_group)
    assert crystal.volume_a3 == pytest.approx(volume_a3, abs=0.02)


ACCEPTED_FILES = {
    "POSCAR": POSCAR,
    "bom-crlf.vasp": POSCAR.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank-rows": POSCAR.replace("\n", "\n\n"),
    "lowercase": POSCAR.lower(),
    "tabs": POSCAR.replace(" ", "\t"),
    "no-title": "".join(["\n", *POSCAR_LINES[1:]]),
    "numeric-title": "".join(["1 2 3\n", *POSCAR_LINES[1:]]),
    "row-above-title": f"\n{POSCAR}",
    "latin-title": f"Å {POSCAR}".encode("latin-1"),
    "volume-scale": POSCAR.replace("\n1.0\n", f"\n{-C_BN.volume}\n"),
    "potcar-names": POSCAR.replace("\nB N\n", "\nB_h/12ab N_s/34cd\n"),
    "selective": POSCAR.replace("direct", "Selective dynamics\nDirect").replace(" B\n", " T T F\n"),
    "cartesian": f"x\n2 1 4\n1.81 0 0\n0 3.62 0\n0 0 .905\nB N\n4 4\nCartesian\n{CARTESIAN_SITES}",
    "vasp4-labels": f"N B\n{VASP4_BODY}{''.join(POSCAR_LINES[8:])}",
    "vasp4-formula": f"B4N4\n{VASP4_BODY}{UNLABELED_SITES}",
    "velocities": f"{POSCAR}\n{VELOCITIES}",
    "lattice-velocities": f"{POSCAR}Lattice velocities and vectors\n1\n{VELOCITIES}\n{VELOCITIES}",
    "CONTCAR.GZ": gzip.compress(POSCAR.encode()),
    "X.CIF": CIF.replace("\n", "\r\n").encode("utf-8-sig"),
    "cif-without-suffix": CIF,
    "symmetric.cif.gz": gzip.compress(C_BN.to(fmt="cif", symprec=0.01).encode()),
    "symmetric.RES": SYMMETRIC_RES,
    "x.json": JSON.encode("utf-8-sig"),
    "exported.json": json.dumps([{"formula": "BN", "structure": json.loads(JSON)}]),
}


@pytest.mark.parametrize("name", ACCEPTED_FILES)
def test_read_structures_accepts_format_variants(tmp_path, name):
    (crystal,) = read_content(tmp_path, name, ACCEPTED_FILES[name])
    assert crystal.formula == "B4N4"
    assert crystal.volume_a3 == pytest.approx(C_BN.volume)
    assert crystal.to_pymatgen().matches(C_BN)
    assert crystal.numbers[0] == 5


MULTI_STRUCTURE_FILES = {
    "gathered": ((INPUT_DIRECTORY / "gathered.vasp").read_text(), ["BN", "C2"]),
    "contcars": (f"{POSCAR}\n{VELOCITIES}" * 2, ["B4N4"] * 2),
    "x.XYZ": (f"{EXTXYZ}\n{EXTXYZ.replace('B 0', 'C 0')}\n\n", ["BN", "CN"]),
    "x.res": (RES + SYMMETRIC_RES + RES, ["BN", "B4N4", "BN"]),
    "x.cif": (
        CIF + (INPUT_DIRECTORY / "wbn-digits3.cif").read_text() + CIF,
        ["B4N4", "B2N2", "B4N4"],
    ),
    "XDATCAR": (
        "".join(POSCAR_LINES[:7]) + f"Direct configuration=     1\n{UNLABELED_SITES}" * 3,
        ["B4N4"] * 3,
    ),
    "XDATCAR-variable-cell": (
        POSCAR.replace("direct", "Direct configuration= 1") * 2,
        ["B4N4"] * 2,
    ),
}


@pytest.mark.parametrize("name", MULTI_STRUCTURE_FILES)
def test_read_structures_returns_every_structure(tmp_path, name):
    content, expected_formulas = MULTI_STRUCTURE_FILES[name]
    assert [
        crystal.formula for crystal in read_content(tmp_path, name, content)
    ] == expected_formulas


@pytest.mark.parametrize(
    "content",
    [
        format_pw_input("ibrav=0", cell=FCC_CARD.format("{angstrom}", a=1.81)),
        format_pw_input("ibrav=0, A=3.62", "alat", FCC_CARD.format("alat", a=0.5).lower()),
        format_pw_input("ibrav=2, celldm(1)=6.84081", "(alat)"),
        format_pw_input("ibrav=5, A=2.559727, cosAB=0.5"),
        format_pw_input("ibrav=-5, celldm(1)=4.837183, celldm(4)=0.5"),
    ],
    ids=range(5),
)
def test_read_structures_accepts_pw_inputs(tmp_path, content):
    (crystal,) = read_content(tmp_path, "scf.in", content)
    assert (crystal.formula, find_space_group(crystal)[0]) == ("BN", "F-43m")
    assert crystal.volume_a3 == pytest.approx(C_BN.volume / 4, rel=1e-5)


@pytest.mark.parametrize(
    ("ibrav", "lattice_type", "volume_a3"),
    [
        (1, "CUB", 27),
        (3, "BCC", 13.5),
        (-3, "BCC", 13.5),
        (4, "HEX", 45 * 0.75**0.5),
        (6, "TET", 45),
        (7, "BCT", 22.5),
        (8, "ORC", 60),
        (9, "ORCC", 30),
        (-9, "ORCC", 30),
        (91, "ORCC", 30),
        (10, "ORCF", 15),
        (11, "ORCI", 30),
        (12, "MCL", 60 * 0.99**0.5),
        (-12, "MCL", 60 * 0.96**0.5),
        (13, "MCLC", 30 * 0.99**0.5),
        (14, "TRI", 60 * 0.872**0.5),
    ],
)
def test_pw_input_builds_each_bravais_lattice(tmp_path, ibrav, lattice_type, volume_a3):
    system = f"ibrav={ibrav}, A=3, B=4, C=5, cosAB=0.1, cosAC=0.2, cosBC=0.3"
    (crystal,) = read_content(tmp_path, "x.pwi", format_pw_input(system))
    assert crystal.to_ase().cell.get_bravais_lattice().name == lattice_type
    assert crystal.volume_a3 == pytest.approx(volume_a3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("POSCAR", "", "empty"),
        ("POSCAR", "not a structure", "truncated or in none of the formats"),
        ("POSCAR", "".join(POSCAR_LINES[:-2]), "expected 8 atoms, found 6"),
        ("POSCAR", POSCAR + "0.1 0.1 0.1\n", "more coordinates than"),
        ("POSCAR", POSCAR + UNLABELED_SITES, "more coordinates than"),
        ("POSCAR", POSCAR + "".join(POSCAR_LINES[:4]), "line 17 is truncated"),
        ("POSCAR", f"title\n{VASP4_BODY}{UNLABELED_SITES}", "element symbols"),
        ("POSCAR", POSCAR.replace("\nB N\n", "\nB N O\n"), "2 element symbols"),
        ("POSCAR", POSCAR.replace("\nB N\n", "\nB Si\n"), "Si"),
        ("POSCAR", POSCAR.replace("\n1.0\n", "\n0.1\n"), "too small"),
        ("POSCAR", POSCAR.replace("\n1.0\n", "\n1000\n"), "vacuum"),
        ("POSCAR", "".join([*POSCAR_LINES[:-1], POSCAR_LINES[-2]]), "overlap"),
        ("POSCAR", "".join([*POSCAR_LINES[:-1], "nan 0 0\n"]), "not a number"),
        ("x.gz", POSCAR, "truncated or corrupt"),
        ("x.cif", "".join(CIF.splitlines(keepends=True)[:-1]), "do not match _chemical_formula"),
        ("x.cif", "data_x\n", "CIF: it contains no structure"),
        ("x.xyz", "1\nmolecule\nB 0 0 0\n", "not periodic"),
        ("x.xyz", EXTXYZ + "B 1 1 1\n", "expected an atom count"),
        ("x.res", RES + RES.removesuffix("END\n"), "structure 2 is truncated"),
        ("x.res", RES.replace("0.25 1.0", "0.25 0.5"), "partially occupied"),
        ("x.in", format_pw_input("ibrav=-13, A=3"), "ibrav = -13 is not supported"),
        ("x.in", format_pw_input("ibrav=2, A=3.6").replace("nat = 2", "nat = 1"), "nat = 1"),
        ("x.json", JSON[:-9], "JSON"),
        ("x.json", "[]", "no structure"),
        ("x.json", json.dumps(json.loads(JSON)).replace('"occu": 1', '"occu": 0.5'), "occupied"),
    ],
    ids=lambda value: value[:20],
)
def test_evaluate_rejects_invalid_file_with_name_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(BnoError, match=message) as exception_info:
        evaluate_structures([tmp_path / name])
    assert name in str(exception_info.value)


def test_cell_is_kept_within_the_atom_limit_and_rejected_if_irreducible():
    assert validate_structure(C_BN * 3).formula == "B108N108"
    with pytest.raises(BnoError, match="primitive cell has 511 atoms"):
        validate_structure((C_BN * 4).to_ase_atoms()[1:])
    with pytest.raises(BnoError, match="cell has 64000 atoms"):
        validate_structure(C_BN.to_ase_atoms() * 20)


def test_read_structures_does_not_import_pymatgen():
    script = (
        "import pathlib, sys; from bno_workflows.structure.io import read_structures; "
        "[read_structures(pathlib.Path(path)) for path in sys.argv[1:]]; "
        "sys.exit('pymatgen' in sys.modules)"
    )
    paths = [INPUT_DIRECTORY / name for name in ("wbn-digits3.cif", "POSCAR.txt", "cbn.extxyz")]
    assert subprocess.run([sys.executable, "-c", script, *paths], check=False).returncode == 0


@pytest.mark.parametrize("formula", ["BN", "B2N2", "B4N4", "B6N6"])
def test_seed_is_reduced_to_fit_the_cell(formula):
    (seed,) = select_seeds(parse_formula(formula), [INPUT_DIRECTORY / "seed-conventional-cbn.cif"])
    assert (seed.formula, find_space_group(seed)[0]) == (formula, "F-43m")


def test_unused_seed_is_logged(caplog):
    settings = Settings().updated({"search": {"seeds": [INPUT_DIRECTORY / "gathered.vasp"]}})
    check_seeds(settings, "B2N2")
    check_seeds(settings)
    search_message, campaign_message = caplog.messages
    assert "primitive cell C2 does not fit B2N2" in search_message
    assert "primitive cell C2 does not fit B-N-O" in campaign_message
    assert [seed.formula for seed in select_system_seeds(settings)] == ["BN"]


def test_crystal_dictionary_round_trip_is_exact(phases):
    crystal = phases["B4C"].rattle_atoms(0.1, np.random.default_rng(0))
    stored = json.loads(json.dumps(crystal.as_dict()))
    assert (Crystal.from_dict(stored).positions_a == crystal.positions_a).all()
    assert Structure.from_dict(stored).cart_coords == pytest.approx(crystal.positions_a)
