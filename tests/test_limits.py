"""Stopping and resuming a campaign: the core-hour budget, setup errors and added rounds."""

import pytest
from campaigns import EMT_SETTINGS, read_verified_records, round_floats, update_yaml

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory

ONE_ROUND = {
    "report": False,
    "space": {"elements": ["B", "N"], "grid_atoms": 2, "grid_step": 1},
    "search": {"structures": 4, "population": 2, "repeats": 1},
    "properties": {"phonons": "none"},
    "learning": {"trees": 5, "max_rounds": 1},
    "verify": {"depth": "none"},
}


def test_budget_stops_standard_rlaunch_and_a_higher_budget_resumes(
    emt_campaign, campaign_directory, run_command
):
    settings = emt_campaign.settings
    bno.init_campaign(folder=campaign_directory, env={"cores": "3600"})  # one core-hour per second
    bno.submit_campaign(settings.updated({"max_core_hours": 0.5}), campaign_directory)
    run_command("rlaunch", "rapidfire", cwd=campaign_directory)
    status = bno.read_status(campaign_directory)
    assert (status.capped, status.finished, status.failures) == (True, False, [])
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        assert set(launchpad.fireworks.distinct("state")) == {"COMPLETED", "PAUSED", "WAITING"}
    assert "max_core_hours is reached" in run_command("bno", "watch", cwd=campaign_directory).stdout
    assert bno.read_status(campaign_directory).core_hours == status.core_hours
    bno.run_campaign(settings.updated({"max_core_hours": 1e6}), campaign_directory)
    assert round_floats(read_verified_records(campaign_directory)) == emt_campaign.records


def test_invalid_vasp_cmd_aborts_the_campaign_until_it_is_fixed(fake_programs, campaign_directory):
    invalid_env = fake_programs | {"vasp_cmd": "sh -c 'echo libmkl.so is missing >&2; exit 127'"}
    bno.init_campaign("vasp", campaign_directory, env=invalid_env)
    settings = bno.load_settings("vasp").updated(ONE_ROUND)
    with pytest.raises(bno.BnoError, match=r"halted.*relax.*started no VASP.*libmkl.so is missing"):
        bno.run_campaign(settings, campaign_directory)
    (first_round,) = bno.read_status(campaign_directory).rounds
    assert (first_round.done, first_round.failed) == (0, [])
    update_yaml(
        campaign_directory / "my_fworker.yaml",
        env=fake_programs | {"work_dir": str(campaign_directory / "work")},
    )
    (best,) = (
        result
        for result in bno.run_campaign(settings, campaign_directory)
        if result.formula == "BN"
    )
    assert (best.converged, best.level[:5]) == (True, "vasp:")
    assert best.search_level.startswith("builtin:")
    assert len(read_verified_records(campaign_directory)["samples"]) == 3


def test_variable_composition_search_adds_samples_to_the_campaign(
    fake_programs, campaign_directory
):
    bno.init_campaign("uspex-vasp", campaign_directory, env=fake_programs)
    changes = {
        "space": {"min_atoms": 2, "max_atoms": 4, "grid_step": 2},
        "search": {"structures": 2, "uspex": {"version": 25}, "variable_structures": 4},
        "calculator": {"vasp": None},
    }
    settings = bno.load_settings("uspex-vasp").updated(ONE_ROUND).updated(changes)
    bno.run_campaign(settings, campaign_directory)
    imported = [
        sample
        for sample in read_verified_records(campaign_directory)["samples"]
        if sample.round == 0
    ]
    assert len({sample.reduced_formula for sample in imported}) == len(imported) > 1
    assert {(s.search_level[:13], s.level[:8]) for s in imported} == {("uspex25:vasp:", "builtin:")}


def test_extending_a_finished_campaign_is_idempotent(campaign_directory, run_command):
    settings = bno.Settings().updated(EMT_SETTINGS).updated({"learning": {"max_rounds": 1}})
    bno.submit_campaign(settings, campaign_directory)
    with pytest.raises(bno.BnoError, match="Only a finished campaign"):
        bno.extend_campaign(["Ni3Cu"], campaign_directory)
    bno.run_campaign(None, campaign_directory)
    with pytest.raises(bno.BnoError, match="has O"):
        bno.extend_campaign(["NiO"], campaign_directory)
    for _ in range(2):
        bno.extend_campaign(["CuNi3", "Ni3Cu", "NiCu"], campaign_directory, submit_only=True)
    assert not bno.read_status(campaign_directory).finished
    run_command("rlaunch", "rapidfire", cwd=campaign_directory)
    bno.extend_campaign(["Ni3Cu"], campaign_directory)
    bno.extend_campaign((), campaign_directory)
    records = read_verified_records(campaign_directory)
    assert [status.done for status in bno.read_status(campaign_directory).rounds] == [3, 1, 1]
    formulas_by_round = {
        sample.round: sample.formula for sample in records["samples"] if sample.round > 1
    }
    assert formulas_by_round == {2: "Ni3Cu", 3: records["decisions"][1]["choices"][0]["formula"]}
