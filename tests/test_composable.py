"""Workflows that users build and extend themselves, on a LaunchPad without a campaign."""

import json
import subprocess
import sys

import pytest
from ase.build import bulk
from campaigns import EMT_SETTINGS
from fireworks import Firework, FWorker, LaunchPad, ScriptTask, Workflow
from fireworks.core.rocket_launcher import launch_rocket
from pymatgen.core import Structure
from pymatgen.io.ase import AseAtomsAdaptor

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.workflows import builders

SETTINGS = bno.Settings().updated(EMT_SETTINGS)


@pytest.fixture
def launchpad(tmp_path, monkeypatch):
    """An empty LaunchPad, as `lpad reset` leaves it."""
    directory = CampaignDirectory(tmp_path / "server")
    with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
        launchpad.reset("", require_password=False)
        monkeypatch.chdir(directory.path)
        yield launchpad


def run_all_fireworks(launchpad):
    while launchpad.run_exists():
        launch_rocket(launchpad, FWorker(), strm_lvl="ERROR")
    assert launchpad.fireworks.distinct("state") == ["COMPLETED"]


def append_child(workflow):
    child = Firework(ScriptTask.from_str("true"), name="child")
    workflow.append_wf(Workflow([child]), workflow.leaf_fw_ids)
    return workflow


def load_child_spec(launchpad):
    (fw_id,) = launchpad.get_fw_ids({"name": "child"})
    return launchpad.get_fw_by_id(fw_id).spec


def test_standard_rlaunch_runs_a_composition_and_a_child_receives_its_result(
    launchpad, run_command
):
    options = {"all": {"tags": ["mine"]}, "relax": {"priority": 50, "tags": ["slow"]}}
    settings = SETTINGS.updated({"search": {"repeats": 2}, "fireworks": options})
    workflow = bno.get_wf_composition("CuNi", settings)
    assert type(workflow) is Workflow
    launchpad.add_wf(Workflow.from_dict(append_child(workflow).to_dict()))
    query = {"spec.formula": "NiCu", "spec.step": "relax", "spec.tags": {"$all": ["mine", "slow"]}}
    assert len(launchpad.get_fw_ids(query | {"spec._priority": 50})) == 2

    launchpad.fireworks.update_one({"name": "child"}, {"$set": {"spec._category": "bno-light"}})
    run_command("rlaunch", "rapidfire")

    assert launchpad.workflows.distinct("state") == ["COMPLETED"]
    stored = list(launchpad.db.bno_samples.find({"campaign": workflow.metadata["campaign"]}))
    assert sorted(sample["repeat"] for sample in stored) == [1, 2]
    spec = load_child_spec(launchpad)
    assert isinstance(spec["structure"], Structure)
    assert spec["structure"].composition.reduced_formula == "CuNi"
    assert len(spec["results"]) == 2
    assert spec["result"]["energy_ev"] in [sample["energy_ev"] for sample in stored]
    assert len(bno.read_results(launchpad=launchpad, every_sample=True)) == 2


def test_property_workflows_of_one_formula_keep_their_own_results(launchpad):
    copper, bcc_copper = bulk("Cu", a=3.7), bulk("Cu", "bcc", a=2.9)
    structure = AseAtomsAdaptor.get_structure(copper)
    launchpad.add_wf(append_child(bno.get_wf_properties(structure, SETTINGS)))
    for atoms in bcc_copper, bcc_copper:
        launchpad.add_wf(bno.get_wf_properties(atoms, SETTINGS))
    run_all_fireworks(launchpad)

    samples = bno.read_results(launchpad=launchpad, every_sample=True)
    assert sorted(sample.space_group for sample in samples) == ["Fm-3m", "Im-3m"]
    (expected,) = bno.evaluate_structures([copper], SETTINGS)
    result = load_child_spec(launchpad)["result"]
    assert result["space_group"] == "Fm-3m"
    assert result["bulk_modulus_gpa"] == pytest.approx(expected.bulk_modulus_gpa, abs=0.1)


def test_results_of_different_settings_do_not_mix(launchpad):
    strict = SETTINGS.updated({"discovery": {"min_hardness_gpa": 99}})
    workflows = [bno.get_wf_properties(bulk("Cu"), settings) for settings in (SETTINGS, strict)]
    for workflow in workflows:
        launchpad.add_wf(workflow)
    run_all_fireworks(launchpad)
    with pytest.raises(bno.BnoError, match="contains 2 campaigns"):
        bno.read_results(launchpad=launchpad)
    (sample,) = bno.read_results(launchpad=launchpad, name=workflows[1].metadata["campaign"])
    assert "hardness below 99 GPa" in sample.reasons


def test_builders_reject_what_no_worker_could_run():
    with pytest.raises(bno.BnoError, match="has no Si"):
        bno.get_wf_composition("SiC")
    with pytest.raises(bno.BnoError, match="has no Si"):
        bno.get_wf_properties(bulk("Si"))


def test_a_campaign_takes_a_launchpad_and_step_options_reach_later_rounds(launchpad, tmp_path):
    directory = tmp_path / "guest"
    options = {"search": {"priority": 7, "queueadapter": {"walltime": "72:00:00"}}}
    fw_ids = bno.submit_campaign(
        SETTINGS.updated({"fireworks": options}), directory, launchpad=launchpad
    )
    assert fw_ids == sorted(launchpad.get_fw_ids()) == list(range(1, 16))
    assert not (directory / "mongodb").exists()
    assert (directory / "my_launchpad.yaml").stat().st_mode & 0o077 == 0
    assert len(launchpad.get_fw_ids({"spec._queueadapter.walltime": "72:00:00"})) == 3

    launchpad.fireworks.update_one({"name": "Cu2 search 1"}, {"$set": {"spec._priority": 99}})
    options = {"search": {"priority": 7, "tags": ["long"]}}
    bno.submit_campaign(SETTINGS.updated({"fireworks": options}), directory)
    run_all_fireworks(launchpad)

    searches = list(launchpad.fireworks.find({"spec.step": "search"}))
    assert sorted(fw["spec"]["round"] for fw in searches) == [1, 1, 1, 2, 3]
    assert [fw["spec"]["tags"] for fw in searches] == [["long"]] * 5
    assert sorted(fw["spec"]["_priority"] for fw in searches) == [7, 7, 7, 7, 99]
    assert not any("_queueadapter" in fw["spec"] for fw in searches)
    assert bno.read_status(tmp_path / "elsewhere", launchpad=launchpad).finished

    other = type(launchpad).from_dict(launchpad.to_dict() | {"name": "other"})
    with pytest.raises(bno.BnoError, match="is not the LaunchPad"):
        bno.submit_campaign(SETTINGS, directory, launchpad=other)


def test_an_initialized_directory_serves_its_launchpad_to_a_campaign(
    tmp_path, monkeypatch, run_command
):
    run_command("bno", "init", "quick", "--dir", "server", cwd=tmp_path)
    monkeypatch.chdir(tmp_path / "server")
    bno.start_database()
    try:
        launchpad = LaunchPad.from_file("my_launchpad.yaml")
        launchpad.add_wf(bno.get_wf_properties(bulk("Ni"), SETTINGS))
        fw_ids = bno.submit_campaign(SETTINGS, tmp_path / "client", launchpad=launchpad)
        assert sorted(launchpad.get_fw_ids()) == [1, 2, 3, 4, *sorted(fw_ids)]
        monkeypatch.chdir(tmp_path)
        assert (
            LaunchPad.from_file("client/my_launchpad.yaml").get_fw_ids() == launchpad.get_fw_ids()
        )
        assert not bno.read_status("client").finished
    finally:
        bno.stop_database(tmp_path / "server")


def test_the_task_table_resolves():
    settings = bno.Settings()
    workflow = builders.build_composition_workflow(settings, "BN", 1)
    assert [fw.spec["step"] for fw in workflow.fws] == [*builders.BRANCH_STEPS * 2, "record"]
    assert len(set(builders.TASK_CLASSES.values())) == 11


def test_public_names_are_listed_and_documented():
    assert {"Result", "Sample", "CampaignStatus", "CalculatorSettings"} <= set(dir(bno))
    for name in bno.__all__:
        if name.islower():
            assert "Parameters\n" in getattr(bno, name).__doc__, name


def test_loading_tasks_imports_no_heavy_library():
    code = (
        "import json, sys, bno_workflows.workflows.tasks, bno_workflows.workflows.job_tasks;"
        "print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"jax", "numba", "pymatgen.core", "sklearn", "matplotlib", "ase.io"} & set(modules)
