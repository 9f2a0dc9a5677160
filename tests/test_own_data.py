"""`bno import` of user data, and queries of the imported samples."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from campaigns import EMT_SETTINGS
from pymatgen.core import Structure

import bno_workflows as bno
from bno_workflows.ingest.readers import read_data
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.io import read_text

INPUT_DIRECTORY = Path(__file__).parent / "input_files"
TABLE = "formula,cohesive_energy,density,hardness\nB5N3O3,6.935,0.150,43\nBN,7.028,0.168,64.5\n"
LEVEL = '=cmd|<b>$where</b> {"$ne": 1}'
C_BN = Crystal.from_ase(bulk("BN", "zincblende", 3.62)).as_dict()


def import_content(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [result for _, result in read_data([tmp_path / name], "mine", bno.Settings()).results]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r").replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
        "Hardness, by formula\n,,,\n\n" + TABLE.replace("\n", "\n,,,\n"),
        TABLE.lower().replace(",", " , "),
        TABLE.upper().replace("B5N3O3", "O₃ B₅ N₃").replace("43", '"43"'),
        TABLE.replace("cohesive_energy,density,hardness", "E_coh (eV/atom),ρ [Å⁻³],H/GPa"),
        TABLE.replace("\n", ",note\n") + "# the end",
    ],
)
def test_import_table_accepts_csv_dialects(content, tmp_path):
    expected = import_content(tmp_path, TABLE)
    assert [(result.formula, result.hardness_gpa, result.can_train) for result in expected] == [
        ("B5N3O3", 43, True),
        ("BN", 64.5, True),
    ]
    assert import_content(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("0.168", "3.48"), "line 3: density_per_a3 is 3.48; in atoms per Å³"),
        (TABLE.replace("6.935", "-6.935"), "line 2: cohesive_energy_ev is -6.935"),
        (TABLE.replace("density", "density (g/cm3)"), r"line 1: `density \(g/cm3\)` must be in"),
        (TABLE.replace("64.5", "64,5"), "line 3: the row has 5 fields"),
        (TABLE[:-8], "line 3: the row has 3 fields"),
        (TABLE.replace("43", "hard"), "line 2: hardness_gpa is `hard`"),
        (TABLE.replace("BN", "c-BN"), "line 3: 'c-BN' is not a formula"),
        (TABLE.replace("density", "H"), "two columns give hardness_gpa"),
        (TABLE.partition("\n")[2], "has no header"),
        (TABLE.encode("utf-16"), "not valid UTF-8"),
        ("formula,level,H\nBN,a,60\nBN,b,64", "line 3: the levels a and b"),
        ("formula,K (kbar),H\nBN,3760,60", r"`K \(kbar\)` must be in GPa"),
        ("formula,G,Hv\nBN,-8.7,60", "may be a Gibbs energy"),
        ("formula,G (GPa),elastically_stable\nBN,-40,true", "but elastically_stable is true"),
        ("formula,k\nBN,1.02", "no column is a property"),
        ("formula,H\n" + "BN,60\n" * 100_001, "more than 100,000 lines"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_table_is_rejected_with_line_and_cause(content, message, tmp_path):
    with pytest.raises(bno.BnoError, match=message):
        import_content(tmp_path, content)


@pytest.mark.parametrize(
    ("text", "expected_gpa"),
    [
        ((INPUT_DIRECTORY / "pugh.csv").read_text(), (376, 383, 63)),
        ((INPUT_DIRECTORY / "KoverG.csv").read_text(), (376, 383, 63)),
        ("formula,K,k,G,G/K,H,H/E,K'\nBN,376,1.02,383,1.02,63,0.07,3.6", (376, 383, 63)),
        ("formula,B (GPa),K (MPa m^1/2),k (W/mK),Hv\nBN,376,5,1300,63", (376, None, 63)),
        ("formula,B,N,G,Hv\nB16N16,16,16,383,63", (None, 383, 63)),
        ("formula,K,H,G (eV)\nBN,376,-8.7,-8.8", (376, None, None)),
        ("formula,b (Å),K,H (eV),hardness\nBN,3.6,376,-8.7,63", (376, None, 63)),
        ("formula,K,G\nB2O3,8,4\nBN,376,383", (8, 4, None)),
    ],
    ids=range(8),
)
def test_ambiguous_heading_is_resolved_by_unit_and_values(text, expected_gpa, tmp_path):
    result = import_content(tmp_path, text)[0]
    assert (result.bulk_modulus_gpa, result.shear_modulus_gpa, result.hardness_gpa) == expected_gpa


def test_negative_modulus_is_elastically_unstable(tmp_path):
    (result,) = import_content(tmp_path, (INPUT_DIRECTORY / "negG.csv").read_text())
    assert (result.elastically_stable, result.hardness_gpa, result.can_train) == (
        False,
        None,
        False,
    )


def test_exported_columns_of_other_quantities_are_skipped(tmp_path):
    values = {"name": "BN-F-43m", "formula": "BN", "reduced_formula": "BN", "known_phase": "c-BN"}
    values |= dict.fromkeys(("a_a", "b_a", "c_a"), 3.62) | {"volume_a3": 47.4, "c11_gpa": 780}
    values |= {"density_g_per_cm3": 3.48, "density_per_a3": 0.168, "hardness_gpa": 64}
    conventional = Crystal.from_ase(bulk("BN", "zincblende", 3.62, cubic=True)).as_dict()
    items = [values | {"structure": conventional}, values | {"structure": None}]
    results = import_content(tmp_path, f"{','.join(values)}\n{','.join(map(str, values.values()))}")
    results += import_content(tmp_path, json.dumps(items), "a.json")
    assert [
        (result.formula, result.density_per_a3, result.bulk_modulus_gpa) for result in results
    ] == [("BN", 0.168, None)] * 3


def test_cell_over_the_atom_limit_is_imported_as_its_primitive_cell(tmp_path):
    (bulk("C", cubic=True) * 4).write(tmp_path / "POSCAR")
    (crystal,) = read_data([tmp_path / "POSCAR"], "mine", bno.Settings()).structures
    assert crystal.formula == "C2"


def test_text_file_may_be_a_structure_or_a_table(tmp_path):
    (tmp_path / "a.TXT.gz").write_bytes(gzip.compress(TABLE.encode()))
    paths = [
        tmp_path / "a.TXT.gz",
        INPUT_DIRECTORY / "POSCAR.txt",
        INPUT_DIRECTORY / "gathered.vasp",
    ]
    results, structures = read_data(paths, "mine", bno.Settings())
    assert [result.formula for _, result in results] == ["B5N3O3", "BN"]
    assert [crystal.formula for crystal in structures] == ["BN", "BN", "C2"]


def test_missing_hardness_is_excluded_from_training(tmp_path):
    assert [
        result.can_train for result in import_content(tmp_path, TABLE.replace("43", "N/A"))
    ] == [False, True]


def test_json_properties_may_be_nested_or_flat(tmp_path):
    values = {"cohesive_energy": 7.03, "density": 0.168, "hardness": 64}
    first, second = import_content(
        tmp_path, json.dumps([C_BN | values, values | {"structure": C_BN}]), "a.json"
    )
    assert first == second
    assert (first.formula, first.space_group, first.hardness_gpa) == ("BN", "F-43m", 64)
    with pytest.raises(bno.BnoError, match=r"item 1: density is 0\.1, but the structure has"):
        import_content(tmp_path, json.dumps([C_BN | values | {"density": 0.1}]), "a.json")
    with pytest.raises(bno.BnoError, match="item 2: the item contains no pymatgen structure"):
        import_content(tmp_path, json.dumps([C_BN | values, values]), "a.json")


def replace_vasprun_array(text, name, vectors):
    rows = "".join(f"<v>{vector}</v>" for vector in vectors)
    replacement = f'<varray name="{name}">{rows}</varray>' if vectors else ""
    return re.sub(rf'(?s)<varray name="{name}" ?>.*?</varray>', replacement, text)


def test_imported_vasp_runs_match_the_calculator_and_must_be_relaxed(
    fake_vasp_environment, tmp_path
):
    settings = bno.load_settings("vasp").updated({"properties": {"phonons": "none"}})
    (expected,) = bno.evaluate_structures([bulk("C", a=3.57)], settings)
    directories = [
        *fake_vasp_environment.glob("vasp/C*-elastic-*"),
        *fake_vasp_environment.glob("vasp/C-atom-*"),
    ]
    ((_, actual),) = read_data(directories, "mine", settings).results
    for field in "cohesive_energy_ev", "hardness_gpa", "density_per_a3":
        assert getattr(actual, field) == pytest.approx(getattr(expected, field), rel=1e-4)

    text = read_text(next(fake_vasp_environment.glob("vasp/C2-relax-*/vasprun.xml*")))

    def import_modified_run(name, vectors):
        (tmp_path / "vasprun.xml").write_text(replace_vasprun_array(text, name, vectors))
        return read_data([tmp_path], "mine", settings).results[0][1]

    assert import_modified_run("stress", []).energy_ev == pytest.approx(
        expected.energy_ev, abs=0.01
    )
    with pytest.raises(bno.BnoError, match=r"under load.* 50\.0 GPa"):
        import_modified_run("stress", ["500 0 0", "0 500 0", "0 0 500"])
    with pytest.raises(bno.BnoError, match=r"under load.* 3\.00 eV/Å"):
        import_modified_run("forces", ["3 0 0", "-3 0 0"])


def test_import_real_vasp_runs(sample_files_directory):
    def import_run(name):
        return read_data([sample_files_directory / "vasp" / name], "mine", bno.Settings()).results[
            0
        ][1]

    assert import_run("elastic_ibrion6_Si8").bulk_modulus_gpa == pytest.approx(89, abs=4)
    relaxed = import_run("relax_Si/outputs")
    assert (relaxed.space_group, relaxed.hardness_gpa, relaxed.cohesive_energy_ev) == (
        "Fd-3m",
        None,
        None,
    )
    for name, message in (
        ("fail_ionic_unconverged", "did not converge"),
        ("fail_truncated", "truncated"),
    ):
        with pytest.raises(bno.BnoError, match=message):
            import_run(name)


@pytest.fixture(scope="module")
def imported_directory(tmp_path_factory, run_command):
    """Import synthetic properties that peak at NiCu2, and one structure."""
    directory = tmp_path_factory.mktemp("imported")
    atom_counts = [(ni, 12 - ni) for ni in range(1, 12)]
    rows = [f"Ni{a}Cu{b},{7.2 - abs(a - 4) / 9},0.1,{60 - 5 * abs(a - 4)}" for a, b in atom_counts]
    (directory / "a.csv").write_text("\n".join([TABLE.splitlines()[0], *rows]))
    (directory / "b.json").write_text(json.dumps(Crystal.from_ase(bulk("Cu")).as_dict() | {"H": 1}))
    for _ in range(2):
        stdout = run_command(
            "bno", "import", "a.csv", "b.json", "--level", LEVEL, cwd=directory
        ).stdout
    assert "Samples stored: 12. The models can learn from 11" in stdout
    bno.start_database(directory / "bno-campaign")
    yield directory / "bno-campaign"
    bno.stop_database(directory / "bno-campaign")


def test_results_are_filtered_sorted_and_escaped(imported_directory, run_command, get_cli_error):
    options = "--where", "hardness_gpa >= 50", "--level", LEVEL, "--sort", "-cohesive_energy_ev"
    stdout = run_command(
        "bno", "results", *options, "--top", 2, "--format", "csv", cwd=imported_directory
    ).stdout
    best, _ = csv.DictReader(io.StringIO(stdout))
    assert (best["formula"], best["level"]) == ("Ni4Cu8", f"'{LEVEL}")
    assert LEVEL in run_command("bno", "results", cwd=imported_directory).stdout
    assert len(bno.read_results(imported_directory, every_sample=True)) == 12
    assert len(bno.read_results(imported_directory, where=["reduced_formula=Cu2Ni"])) == 1
    assert bno.read_results(imported_directory, where=['level={"$ne": 1}']) == []
    assert "Did you mean hardness_gpa" in get_cli_error(
        "results", "--where", "hardness>4", cwd=imported_directory
    )
    with pytest.raises(bno.BnoError, match="is no condition"):
        bno.read_results(imported_directory, where=["$where=sleep(1000)"])


def test_every_export_format_round_trips(imported_directory, tmp_path):
    results = bno.read_results(imported_directory, sort="hardness_gpa", top=2)
    for file_format in "cif", "poscar":
        (path,) = bno.export_results(results, tmp_path / file_format, file_format)
        assert Structure.from_file(path).get_space_group_info()[0] == "Fm-3m"
    for name in "a.xyz", "a.csv", "a.json", "a.tex":
        bno.export_results(results, tmp_path / name)
    assert ase.io.read(tmp_path / "a.xyz").info["level"] == LEVEL
    reimported = read_data([tmp_path / "a.csv"], "x", bno.Settings()).results
    assert [result.hardness_gpa for _, result in reimported] == [1, 25]
    assert json.loads((tmp_path / "a.json").read_text()) == [
        result.model_dump() for result in results
    ]
    assert r"\$where\textless{}/b\textgreater{} \{" in (tmp_path / "a.tex").read_text()
    table = bno.to_dataframe(results)
    assert (table.structure[0].formula, table.hardness_gpa.tolist()) == ("Cu4", [1, 25])


def test_prediction_uncertainty_grows_with_distance_from_the_data(imported_directory, run_command):
    near, far = json.loads(
        run_command("bno", "predict", "NiCu2", "Ni", "--json", cwd=imported_directory).stdout
    )
    assert (near["level"], near["hardness_gpa"]) == (LEVEL, pytest.approx(60, abs=3))
    assert far["spreads"]["hardness_gpa"] > near["spreads"]["hardness_gpa"] > 0
    assert near["chance_discovery"] > 0.9 > 0.1 > far["chance_discovery"]
    with pytest.raises(bno.BnoError, match="has B, and the campaign is of Ni-Cu"):
        bno.predict(["B"], imported_directory)


def test_campaign_uses_imported_data_as_a_separate_level(
    imported_directory, campaign_directory, tmp_path
):
    with pytest.raises(bno.BnoError, match="Name the level"):
        bno.import_data([imported_directory.parent / "a.csv"], campaign_directory)
    assert not campaign_directory.exists()
    bno.import_data([imported_directory.parent / "a.csv"], campaign_directory, level="invented")
    settings = (
        bno.Settings(name="later").updated(EMT_SETTINGS).updated({"learning": {"max_rounds": 1}})
    )
    (calculated,) = (
        sample for sample in bno.run_campaign(settings, campaign_directory) if not sample.source
    )
    assert (calculated.formula, calculated.round) == ("NiCu2", 1)
    assert len(bno.read_results(campaign_directory, where=["level=invented"])) == 11
    assert bno.predict(["NiCu2"], campaign_directory)[0].cohesive_energy_ev == pytest.approx(
        7.2, abs=0.1
    )
    with pytest.raises(bno.BnoError, match="levels are invented, and not ase:EMT"):
        bno.predict(
            ["NiCu2"], campaign_directory, level=calculated.level
        )  # one composition is too few

    bulk("Ni").write(tmp_path / "POSCAR")
    (nickel,) = bno.import_data([tmp_path / "POSCAR"], campaign_directory, level="a textbook")
    assert (nickel.level, nickel.search_level, nickel.search_enthalpy_ev) == (
        calculated.level,
        "a textbook",
        None,
    )
    assert np.isclose(nickel.bulk_modulus_gpa, 175, atol=5)
