import json
import shutil
import socket
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from ase.build import bulk
from pymatgen.core import Structure

from bno_workflows import BnoError, load_settings, run_campaign

DOCUMENTED_KEYS = {
    "formula",
    "structure",
    "level",
    "density_per_a3",
    "cohesive_energy_ev",
    "bulk_modulus_gpa",
    "shear_modulus_gpa",
    "hardness_gpa",
    "elastically_stable",
    "discovery",
}


def test_evaluate_prints_one_json_list_in_argument_order(tmp_path, run_command, phases):
    names = {"z.cif": "diamond", "POSCAR": "h-BN", "a.vasp": "c-BN"}
    for name, phase in names.items():
        phases[phase].to_ase().write(tmp_path / name)
    items = json.loads(
        run_command("bno", "evaluate", *names, "--json", "--no-phonons", cwd=tmp_path).stdout
    )
    assert [item["formula"] for item in items] == ["C2", "B2N2", "BN"]
    assert all(set(item) >= DOCUMENTED_KEYS for item in items)
    assert items[1]["hardness_gpa"] is None
    assert items[2]["reasons"] == ["phonons not calculated", "known phase c-BN"]
    assert Structure.from_dict(items[0]["structure"]).get_space_group_info()[1] == 227


def test_search_is_deterministic_and_uses_the_pressure_option(run_command):
    command = "search", "B2N2", "--settings", "quick", "--seed", 3, "--no-phonons", "--json"
    first_output = run_command("bno", *command).stdout
    assert first_output == run_command("bno", *command).stdout
    assert json.loads(first_output)[0]["space_group"] == "F-43m"
    assert (
        json.loads(run_command("bno", *command, "--pressure", 0).stdout)[0]["dimensionality"] == 2
    )


def test_settings_file_selects_an_ase_calculator(tmp_path, run_command):
    bulk("Cu", a=3.7).write(tmp_path / "POSCAR")
    text = "calculator: {ase: ase.calculators.emt.EMT, atom_energies_ev: calculate}"
    (tmp_path / "emt.yaml").write_text(text)
    table = run_command("bno", "evaluate", "POSCAR", "--settings", "emt.yaml", cwd=tmp_path).stdout
    assert "at level ase:EMT:" in table
    assert " 3.517 " in table  # EMT's cohesive energy of copper


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["run", "quik"], "", "neither a preset"),
        (["run", "my.yaml"], "rounds: 3", "unknown key rounds"),
        (["run", "my.yaml"], "space: {elements: [B, Si]}", "has no Si"),
        (["run", "my.yaml"], "calculator: {ase: no.such.Thing}", "Cannot make"),
        (["run", "my.yaml"], "calculator: {ase: ase.calculators.emt.EMT}", "stress for B"),
        (["run", "my.yaml"], "calculator: {ase: bno_workflows.BnoCalculator}", "atom_energies_ev"),
        (["run", "my.yaml"], "calculator: {potential: absent.npz}", "No such file"),
        (["run", "--dir", "my.yaml"], "", "is a file"),
        (["search", "B2(NO"], "", "not a formula"),
        (["search", "Fe2O3"], "", "has no Fe"),
        (["search", "BN", "--pressure", "-3"], "", "pressure_gpa"),
        (["evaluate", "absent.cif"], "", "No such file or directory: absent.cif"),
        (["status"], "", "no campaign"),
        (["results", "--json"], "", "no campaign"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_no_files(
    tmp_path, get_cli_error, arguments, settings, message
):
    (tmp_path / "my.yaml").write_text(settings)
    assert message in get_cli_error(*arguments, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["my.yaml"]


def test_full_disk_is_rejected_before_any_write(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    with pytest.raises(BnoError, match="too full: 1 MB free"):
        run_campaign(load_settings("quick"), tmp_path / "campaign")
    assert not list(tmp_path.iterdir())


def test_unreachable_database_error_omits_the_password(tmp_path, get_cli_error):
    with socket.socket() as unused_socket:  # reserves a port without listening
        unused_socket.bind(("127.0.0.1", 0))
        (tmp_path / "my_launchpad.yaml").write_text(
            f"host: 127.0.0.1\nport: {unused_socket.getsockname()[1]}\n"
            "username: me\npassword: s3cret\n"
            "mongoclient_kwargs: {serverSelectionTimeoutMS: 200}"
        )
        (tmp_path / "mongodb").mkdir()  # not an embedded server
        message = get_cli_error("run", "quick", "--dir", tmp_path)
    assert "s3cret" in (tmp_path / "my_launchpad.yaml").read_text()
    assert "my_launchpad.yaml" in message
    assert "s3cret" not in message


def test_help_imports_no_scientific_library(run_command):
    code = "import sys, bno_workflows.cli; print({'numpy', 'jax', 'fireworks'} & set(sys.modules))"
    assert run_command("python", "-c", code).stdout == "set()\n"


def test_wheel_contains_package_data_and_no_training_set(tmp_path, run_command):
    project = Path(__file__).parents[1]
    run_command("python", "-m", "build", "--outdir", tmp_path, project)
    (wheel,) = tmp_path.glob("*.whl")
    wheel_files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    files = (path for path in (project / "bno_workflows").rglob("*") if path.is_file())
    assert wheel_files == {
        str(f.relative_to(project)) for f in files if "__pycache__" not in f.parts
    }
