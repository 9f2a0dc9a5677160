"""The manual's commands, run in their order on presets that are reduced to seconds.

Those of the cluster and VASP pages are run in test_slurm.py and test_uspex.py.
"""

import ast
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from conftest import PROGRAMS
from manual import PAGES, ROOT, commands, parse_commands, read_code_blocks
from pymatgen.core import Structure
from typer.testing import CliRunner

import bno_workflows as bno
from bno_workflows import data
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.cli.application import app
from bno_workflows.schemas.samples import Sample

MINIMAL_PRESET = f"""
space: {{min_atoms: 2, max_atoms: 4, grid_atoms: 2, grid_step: 1}}
search: {{structures: 8, population: 8, repeats: 1}}
properties: {{phonons: finalists, phonon_cell_a: 5}}
learning: {{max_rounds: 1, per_round: 3}}
verify: {{calculator: {{potential: {next(iter(data.EARLIER_POTENTIALS.values()))}}}}}
report: false
"""


@pytest.fixture
def run_script(tmp_path, campaign_directory, monkeypatch, run_command):
    """Run a list of commands as a shell would, starting in tmp_path."""
    presets = shutil.copytree(data.PRESETS, tmp_path / "presets")
    for name in "quick", "default", "uspex-vasp":
        (presets / f"{name}.yaml").write_text(MINIMAL_PRESET)
    monkeypatch.setattr(data, "PRESETS", presets)
    monkeypatch.setattr("bno_workflows.api.results.MIN_COMPOSITION_COUNT", 1)
    monkeypatch.chdir(tmp_path)
    bulk("BN", "zincblende", 3.62).write("POSCAR")

    def run_script(script, *extra_arguments):
        variables = {}
        for argv in script:
            program, *arguments = (part for word in argv for part in variables.get(word, [word]))
            if program == "cd":
                monkeypatch.chdir(arguments[0])
            elif "=" in program:
                name, value = program.split("=", 1)
                variables[f"${name}"] = value.split()
            elif program != "bno":
                run_command(program, *arguments)
            elif arguments[0] == "gui":
                assert b"BN: " in fetch_gui_page(arguments)
            else:
                arguments += extra_arguments
                if "train" in arguments:
                    arguments += ["--steps", "2"]
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
        monkeypatch.chdir(tmp_path)

    return run_script


def fetch_gui_page(arguments):
    command = [PROGRAMS / "bno", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gui:
        try:
            return build_opener(ProxyHandler({})).open(gui.stdout.readline().split()[-1]).read()
        finally:
            gui.terminate()


def load_example_settings(page, directory):
    path = directory / "example.yaml"
    settings = []
    for example in read_code_blocks(page, "yaml"):
        path.write_text(example)
        settings.append(bno.load_settings(path))
    return settings


def test_every_page_with_commands_is_run():
    expected = {"README", "campaigns", "results", "own-data", "database", "dft", "potential"}
    expected |= {"finds", "workflows", "cluster", "vasp"}
    assert {page for page in PAGES if commands(page)} == expected


@pytest.mark.parametrize("page", PAGES)
def test_each_link_has_a_target(page):
    path = PAGES[page]
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_troubleshooting_quotes_existing_messages():
    strings = [
        node.value
        for path in Path(bno.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    messages = re.findall(r'^\| "(.*?)" \|', PAGES["troubleshooting"].read_text(), re.MULTILINE)
    assert messages
    assert [message for message in messages if not any(message in text for text in strings)] == []


def test_readme_commands_run(run_script):
    """The make targets get a dry run, since `make test` is what runs this test."""
    script = commands("README", {"B6N4O3": "BN"})
    make_commands, bno_commands = script[:2], script[2:]
    bno_commands[-1] += ["--dir", "cluster"]
    run_script([["bno", "run", "quick"], *bno_commands])
    assert bno.read_results()[0].formula == "BN"
    assert bno.read_results("full")[0].verification.check.converged
    assert Path("cluster/my_qadapter.yaml").exists()
    for argv in make_commands:
        output = subprocess.check_output([*argv, "--dry-run"], cwd=ROOT, text=True)
        assert {"demo": "bno run quick", "test": "pytest"}[argv[1]] in output


def test_workflow_examples_run(run_script, capsys):
    setup_script, launch_script = map(parse_commands, read_code_blocks("workflows", "sh"))
    *build_examples, read_example, campaign_example = read_code_blocks("workflows", "python")
    namespace = {}
    run_script([["bno", "run", "quick", "--dir", "first"], *setup_script])
    with chdir("first"):
        for example in build_examples:
            exec(example, namespace)
    run_script([["cd", "first"], *launch_script])
    assert Structure.from_file("first/diamond.json").get_space_group_info()[0] == "Fd-3m"
    with chdir("first"):
        exec(read_example, namespace)
    assert "B2N2 " in capsys.readouterr().out

    server_directory = CampaignDirectory(Path("server"))
    with server_directory.acquire_run_lock(), server_directory.open_launchpad() as launchpad:
        launchpad.to_file("server_launchpad.yaml")
        exec(campaign_example, namespace)
        assert namespace["fw_ids"] == sorted(launchpad.get_fw_ids())
    assert capsys.readouterr().out.endswith("20 idle\n")  # four compositions of five Fireworks


def test_campaign_commands_and_recipes_run(run_script, capsys):
    Path("table.csv").write_text(read_code_blocks("own-data", "csv")[0])
    run_script(commands("campaigns", {"B8N6O3": "B5N", "B12N10O3": "B4N"}))
    for page in "results", "own-data", "database":
        run_script(commands(page))
    run_script(commands("dft", {"B6N4O3": "BN"}), "--dir", "first")
    assert [status.done for status in bno.read_status("first").rounds][1:] == [3, 2]
    assert bno.read_results("standard")[0].formula == "BN"
    assert bno.read_results("second")[0].reduced_formula == "BN"
    assert list(Path("hardest").glob("c-BN.cif"))

    exec(read_code_blocks("results", "python")[0], {})
    bno.start_database("first")
    with chdir("first"):
        exec(read_code_blocks("database", "python")[0], {})
    assert "('F-43m', 216)" in capsys.readouterr().out


def test_published_structures_match_their_table(run_script):
    shutil.copytree(ROOT / "docs/finds", "docs/finds")
    for path in Path("docs/finds").glob("*.yaml"):
        assert bno.load_settings(path).space.max_atoms == int(path.stem[-2:])
        path.write_text("preset: quick")
    formulas = re.findall(r"B\d+N\d+O3", PAGES["finds"].read_text())
    run_script(commands("finds", dict.fromkeys(formulas, "BN")))
    assert bno.read_results("bno32")[0].verification.result.elastically_stable

    rows = re.findall(
        r"^\| \[\w+\]\((.*?)\) \| (\S+) \|.*?\|.*?\| (\S+)", PAGES["finds"].read_text(), re.M
    )
    settings = bno.Settings().updated({"properties": {"phonons": "none"}})
    results = bno.evaluate_structures([Path("docs", name) for name, _, _ in rows], settings)
    assert len(results) == 6
    for (_, group, hardness_gpa), result in zip(rows, results, strict=True):
        assert result.space_group == group
        assert result.hardness_gpa == pytest.approx(float(hardness_gpa), abs=0.3)


def test_training_commands_run(run_script):
    shutil.copytree(ROOT / "training_data", "training_data")
    for name in "gpaw.extxyz", "gpaw_held_out.extxyz":
        path = Path("training_data", name)
        ase.io.write(path, ase.io.read(path, "::8"))
    with np.load("training_data/teacher.npz") as file:
        end_indices = {len(file["natoms"]): 40, len(file["numbers"]): file["natoms"][:40].sum()}
        subset = {name: array[: end_indices[len(array)]] for name, array in file.items()}
    np.savez("training_data/teacher.npz", **subset)
    run_script(commands("potential", {"50": 3}))
    atoms = bulk("BN", "zincblende", 3.62)
    for name in "first.npz", "training_data/mine.npz":
        assert np.isfinite(bno.BnoCalculator(name).get_potential_energy(atoms))


@pytest.mark.parametrize(
    ("page", "expected_prefix"), [("campaigns", "F-43m "), ("potential", "-")], ids=str
)
def test_python_examples_run(page, expected_prefix, capsys):
    for example in read_code_blocks(page, "python"):
        exec(example, {})
    assert capsys.readouterr().out.startswith(expected_prefix)


def test_settings_examples_load(tmp_path):
    systems = [settings.space.elements for settings in load_example_settings("settings", tmp_path)]
    assert systems == [("B", "C", "N"), ("Ni", "Cu")]
    (dft,) = load_example_settings("dft", tmp_path)
    assert dft.verify.calculator.gpaw.k_spacing_per_a == 0.25
    vasp, uspex = load_example_settings("vasp", tmp_path)
    assert vasp.calculator.vasp.potcars == {"B": "B_h"}
    assert uspex.search.uspex.version == 25
    (scheduled,) = load_example_settings("workflows", tmp_path)
    assert scheduled.fireworks["phonon"].queueadapter["walltime"] == "72:00:00"


def test_every_result_field_is_documented():
    page = PAGES["campaigns"].read_text()
    assert [field for field in Sample.model_fields if f"`{field}`" not in page] == []
