"""The USPEX parsers on real and synthetic files, and the driver with the fake program."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from ase.build import bulk
from manual import commands
from pymatgen.core import Structure

import bno_workflows as bno
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import SetupError
from bno_workflows.search.backends import run_uspex_search
from bno_workflows.search.uspex.driver import get_run_directory
from bno_workflows.search.uspex.inputs import format_input_file
from bno_workflows.search.uspex.parsers import read_individuals

HEADER = "Gen ID Origin Composition Enthalpy Volume Density Fitness KPOINTS SYMM\n(eV) (A^3)\n"


def format_poscar(number, coordinate):
    cell = "1.0\n0 1.81 1.81\n1.81 0 1.81\n1.81 1.81 0\nB N\n1 1\nDirect\n0 0 0\n"
    title = f"EA{number} 2.56 2.56 2.56 60 60 60 Sym.group: 1"
    return f"{title}\n{cell}{coordinate} {coordinate} {coordinate}\n"


@pytest.fixture
def search_directory(tmp_path):
    """Zinc blende twice, rock salt, and failures. The two files list them in different orders."""
    rows = {1: -14.0, 2: 999.0, 3: "N/A", 4: -17.4, 5: -17.4, 6: "nan", 7: 100000.0}
    results = tmp_path / "search/results2"
    results.mkdir(parents=True)
    lines = (f" 1 {i} Random [ 1 1 ] {h} 11.9 3.5 N/A [ 2 2 2] 1\n" for i, h in rows.items())
    (results / "Individuals").write_text(HEADER + "".join(lines))
    poscars = (
        format_poscar(5, 0.25),
        format_poscar(2, 0.4),
        format_poscar(4, 0.25),
        format_poscar(1, 0.5),
    )
    (results / "gatheredPOSCARS").write_text("".join(poscars))
    (results / "Parameters.txt").write_text("15 : ExternalPressure\n")
    return results.parent


def create_small_settings(version, **search):
    changes = {"uspex": {"version": version}, "structures": 4, "population": 2, "repeats": 1}
    return bno.load_settings("uspex-vasp").updated({"search": changes | search})


@pytest.mark.parametrize(
    ("case", "best_id", "enthalpy_ev", "formula", "rows"),
    [
        ("v10.5_300_FeV_vasp", 819, -179.454 / 20, "V17Fe3", 1130),
        ("py2021_C8_qe", 18, -1240.293 / 8, "C8", 150),
        ("v25_300_Si_vasp", 35, -43.280 / 8, "Si8", 35),
        ("v10_301_LiCN", 113, None, "C4", 2708),
        ("v10_301_ternary_individuals_only", None, None, None, 3869),
        ("v10_310_ice_headerless", None, None, None, 2338),
        ("v25_300_Si_two_failed", None, None, None, None),
    ],
)
def test_real_searches(sample_files_directory, case, best_id, enthalpy_ev, formula, rows):
    directory = sample_files_directory / "uspex" / case
    individuals = read_individuals(directory / "results1/Individuals")
    assert len(individuals) == rows if rows else individuals[0].id == 3
    if best_id is None:
        with pytest.raises(bno.BnoError, match="gatheredPOSCARS is missing"):
            bno.read_uspex(directory)
        return
    first = bno.read_uspex(directory)[0]
    assert (first.id, first.formula) == (best_id, formula)
    assert enthalpy_ev is None or first.enthalpy_ev_per_atom == pytest.approx(enthalpy_ev)


def test_variable_search_hull_matches_uspex(sample_files_directory):
    results = sample_files_directory / "uspex/v10_301_LiCN/results1"
    rows = [row.split("]") for row in (results / "extended_convex_hull").read_text().splitlines()]
    expected = {
        float(r[1].split()[0]) for r in rows[6:] if len(r) > 1 and not float(r[1].split()[2])
    }
    actual = [
        f.enthalpy_ev_per_atom for f in bno.read_uspex(results) if not f.above_hull_ev_per_atom
    ]
    assert sorted(actual) == pytest.approx(sorted(expected), abs=1e-3)


def test_dry_run_lists_distinct_structures(search_directory, run_command, tmp_path):
    process = run_command(*commands("vasp", {"FOLDER": search_directory})[0], cwd=tmp_path)
    structures = json.loads(process.stdout)
    assert [(f["formula"], f["enthalpy_ev_per_atom"]) for f in structures] == [
        ("BN", -8.7),
        ("BN", -7),
    ]
    groups = [Structure.from_dict(f["structure"]).get_space_group_info()[0] for f in structures]
    assert groups == ["F-43m", "Fm-3m"]
    assert [path.name for path in tmp_path.iterdir()] == ["search"]
    for path in search_directory.glob("results2/*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert [f.model_dump() for f in bno.read_uspex(search_directory / "results2")] == structures


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("Individuals", lambda text: text + " 2 8 Random [ 1 1 ] -1", "line 10, is truncated"),
        ("Individuals", lambda text: "step label value\n", "no known USPEX writes: step label"),
        ("Individuals", lambda text: HEADER, "lists no structure"),
        ("Individuals", lambda text: text.replace("[ 1 1 ]", "[ 2 2 ]"), "from one search"),
        ("gatheredPOSCARS", lambda text: text[:-9], "structure 1 is truncated"),
    ],
)
def test_corrupt_file_error_names_the_cause(search_directory, name, corrupt, message):
    path = search_directory / "results2" / name
    path.write_text(corrupt(path.read_text()))
    with pytest.raises(bno.BnoError, match=message):
        bno.read_uspex(search_directory)


def test_import_is_idempotent_and_records_search_pressure(
    search_directory, run_command, get_cli_error
):
    directory = search_directory.parent / "campaign"
    settings_file = directory.with_name("carbon.yaml")
    settings_file.write_text("space: {elements: [B, C]}")
    assert "has N" in get_cli_error(
        "import", "uspex", search_directory, "--dir", directory, "--settings", settings_file
    )
    assert not directory.exists()
    command = commands("vasp", {"FOLDER": search_directory, "mine": directory})[1]
    for _ in range(2):
        process = run_command(*command, "--json", "--top", 1)
    (sample,) = json.loads(process.stdout)
    assert (sample["round"], sample["space_group"], sample["known_phase"]) == (0, "F-43m", "c-BN")
    assert (sample["search_pressure_gpa"], sample["pressure_gpa"]) == (15, 0)
    assert sample["search_enthalpy_ev"] == -8.7 != pytest.approx(sample["energy_ev"], abs=1e-3)
    assert len(bno.read_results(directory, every_sample=True)) == 1
    assert "3/3 steps done" in run_command("bno", "status", "--dir", directory).stdout


def start_search(settings):
    return run_uspex_search(create_calculator(settings.search_calculator), "B2N2", 1, settings)


def test_input_file_has_the_paper_settings():
    lines = format_input_file(
        ["B", "N", "O"], [5, 3, 3], bno.load_settings("uspex-vasp"), WorkerEnvironment()
    ).splitlines()
    expected = "15.0 : ExternalPressure", "0.5 : fracGene", "0.2 : fracRand", "0 : fracTopRand"
    assert {*expected, "0.1 : fracPerm", "20 : numGenerations", "20 : stopCrit", "5 3 3"} <= {
        *lines
    }


@pytest.mark.parametrize("version", [10, 25])
def test_search_resumes_after_crash_or_hang(version, fake_vasp_environment, monkeypatch, tmp_path):
    bulk("BN", "zincblende", 3.62).write(tmp_path / "seed.cif")
    settings = create_small_settings(version, seeds=[tmp_path / "seed.cif"])
    monkeypatch.setenv("FAKE_FAULT", "crash")
    with pytest.raises(bno.BnoError, match=r"USPEX crashed.*out of memory"):
        list(start_search(settings))
    with monkeypatch.context() as patch, pytest.raises(bno.BnoError, match="USPEX hangs"):
        patch.setenv("FAKE_FAULT", "hang")
        patch.setenv("BNO_USPEX_SILENCE_HOURS", "0.0002")
        list(start_search(settings))
    monkeypatch.setenv("FAKE_FAULT", "hang")
    with closing(start_search(settings)) as interrupted:  # as when the walltime expires
        assert next(interrupted).tried == 2
    monkeypatch.delenv("FAKE_FAULT")
    *_, last = start_search(settings)
    assert (last.finished, last.tried, last.candidates[0].origin) == (True, 4, "Seeds")
    (incar,) = get_run_directory(settings, "B2N2", 1).glob(
        "Calc*/INCAR" if version == 10 else "*/*_4_4/INCAR"
    )
    assert incar.read_text().endswith("\nPSTRESS=150.0\n")


def test_vasp_start_failure_raises_setup_error(fake_vasp_environment, fake_programs, monkeypatch):
    monkeypatch.setenv("BNO_VASP_CMD", "sh -c 'echo libmkl.so not structures >&2; exit 127'")
    with pytest.raises(SetupError, match=r"libmkl\.so not structures"):
        list(start_search(create_small_settings(10)))
    monkeypatch.setenv("BNO_VASP_CMD", fake_programs["vasp_cmd"])
    assert list(start_search(create_small_settings(10)))[-1].tried == 4


def test_vasp_runs_outside_the_environment_of_uspex(
    fake_vasp_environment, fake_programs, monkeypatch
):
    """As in a container, USPEX's PATH does not contain VASP."""
    vasp = Path(fake_programs["vasp_cmd"])
    monkeypatch.setenv("BNO_USPEX_CMD", f"env -i PATH={os.defpath} {fake_programs['uspex_cmd']}")
    monkeypatch.setenv("PATH", f"{vasp.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("BNO_VASP_CMD", vasp.name)
    *_, last = start_search(create_small_settings(25, structures=2))
    assert (last.finished, last.tried) == (True, 2)
