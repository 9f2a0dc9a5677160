"""Verification on a real MongoDB. Learned potentials replace DFT, for speed."""

import json
import subprocess
import time

import pytest
from conftest import PROGRAMS

import bno_workflows as bno
from bno_workflows import data
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.config.settings import CalculatorSettings, DiscoverySettings
from bno_workflows.properties.screening import apply_discovery_criteria, apply_verification
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.verification import SinglePointCheck, Verification
from bno_workflows.workflows.jobs import create_verification_jobs

OTHER_LEVEL, OTHER_POTENTIAL = min(data.EARLIER_POTENTIALS.items())
SETTINGS = f"""
space: {{elements: [C, N], min_atoms: 2, max_atoms: 2, grid_atoms: 2, grid_step: 2}}
search: {{structures: 12, population: 6}}
properties: {{phonons: finalists, phonon_cell_a: 5}}
learning: {{max_rounds: 1, trees: 10}}
verify: {{calculator: {{potential: {OTHER_POTENTIAL}}}}}
report: false
"""
THRESHOLDS = DiscoverySettings()
DISCOVERY_VALUES = {
    "formula": "BN",
    "reduced_formula": "BN",
    "structure": {},
    "converged": True,
    "elastically_stable": True,
    "hardness_gpa": 45.0,
    "cohesive_energy_ev": 6.76,
}
CONSISTENT_CHECK = {
    "cohesive_energy_ev": 6.77,
    "largest_force_ev_per_a": 0.1,
    "largest_stress_gpa": 0.3,
}


def get_reasons(sample_values=None, check=None, full=None):
    values = (
        DISCOVERY_VALUES
        | {"level": "potential", "dynamically_stable": True}
        | (sample_values or {})
    )
    sample = apply_discovery_criteria(Sample(**values, round=1, repeat=1), THRESHOLDS)
    verification = Verification(
        level="dft",
        check=SinglePointCheck(**{"converged": True} | CONSISTENT_CHECK | (check or {})),
        result=None if full is None else Result(**DISCOVERY_VALUES | {"level": "dft"} | full),
    )
    outcome = apply_verification(sample, verification, THRESHOLDS)
    assert outcome.hardness_gpa == sample.hardness_gpa
    assert outcome.cohesive_energy_ev == sample.cohesive_energy_ev
    assert outcome.discovery == (not outcome.reasons)
    return outcome.reasons


def test_single_point_decides_the_energy_and_can_refute_a_structure():
    assert get_reasons() == []
    assert get_reasons(check={"cohesive_energy_ev": 6.74}) == ["cohesive energy below 6.75 eV"]
    assert get_reasons(sample_values={"cohesive_energy_ev": 6.74}) == []
    assert get_reasons(check={"cohesive_energy_ev": 6.9}) == ["its energy is far from that of dft"]
    assert get_reasons(check={"largest_stress_gpa": 9.0}) == ["far from a minimum of dft"]
    assert get_reasons(check={"converged": False}) == ["calculation did not converge (dft)"]
    assert get_reasons(sample_values={"energy_error_ev": 0.03}) == [
        "outside the potential's training data"
    ]


def test_full_verification_decides_once_it_has_a_tensor():
    assert get_reasons(full={"hardness_gpa": 38.0}) == ["hardness below 40 GPa (dft)"]
    assert get_reasons(sample_values={"hardness_gpa": 38.0}, full={}) == []
    assert (
        get_reasons(sample_values={"hardness_gpa": 38.0}, full={"elastically_stable": None}) != []
    )
    assert get_reasons(sample_values={"dynamically_stable": False}, full={}) == [
        "imaginary phonons (dft)"
    ]
    assert (
        get_reasons(sample_values={"dynamically_stable": False}, full={"dynamically_stable": True})
        == []
    )
    # The potential's phonons do not count if its error estimate is too large.
    assert get_reasons(sample_values={"energy_error_ev": 0.03}, full={}) == [
        "phonons not calculated (dft)"
    ]


def test_verification_does_not_make_a_known_phase_a_discovery():
    known_phase_values = {"known_phase": "c-BN"}
    for full in None, {}, known_phase_values:
        assert get_reasons(sample_values=known_phase_values, full=full) == ["known phase c-BN"]
    assert get_reasons(full=known_phase_values) == ["known phase c-BN (dft)"]


@pytest.fixture(scope="module")
def campaign(tmp_path_factory, run_command):
    directory = tmp_path_factory.mktemp("verified")
    (directory / "tiny.yaml").write_text(SETTINGS)
    run_command("bno", "run", "tiny.yaml", cwd=directory)
    yield directory / "bno-campaign"
    bno.stop_database(directory / "bno-campaign")


def list_job_fireworks(directory):
    with CampaignDirectory(directory).open_launchpad() as launchpad:
        fireworks = launchpad.fireworks.find({"spec.bno_job_id": {"$exists": True}})
        return sorted((firework["name"], firework["state"]) for firework in fireworks)


def test_verification_survives_kills_and_reruns_and_covers_duplicates(
    campaign, run_command, get_cli_error
):
    assert "no relaxed structure of B2" in get_cli_error("verify", "B2", "--dir", campaign)
    command = "verify", "C", "--phonons", "--dir", campaign
    for seconds in 1.5, 3, 6:
        with subprocess.Popen([PROGRAMS / "bno", *command], stderr=subprocess.DEVNULL) as process:
            time.sleep(seconds)
            process.kill()
    (record,) = json.loads(run_command("bno", *command, "--json").stdout)
    assert record["verification"]["result"]["dynamically_stable"]
    assert [state for _, state in list_job_fireworks(campaign)] == ["COMPLETED"] * 5

    samples = bno.read_results(campaign, every_sample=True)
    diamonds = [sample for sample in samples if sample.formula == "C2"]
    assert [sample.verification.level for sample in diamonds] == [OTHER_LEVEL] * 2
    output = run_command("bno", "results", "--dir", campaign).stdout
    assert OTHER_LEVEL in output
    assert f"{diamonds[0].verification.result.hardness_gpa:.1f}" in output

    run_command("bno", "verify", "--submit", "--dir", campaign)
    for name in "C2 phonon 1", "C2 phonon 2", f"C2 relax ({OTHER_LEVEL})":
        run_command("lpad", "rerun_fws", "--name", name, cwd=campaign)
    run_command("rlaunch", "rapidfire", cwd=campaign)
    assert [state for _, state in list_job_fireworks(campaign)] == ["COMPLETED"] * 6
    assert bno.read_results(campaign, every_sample=True) == samples


def test_discoveries_are_verified_before_harder_finalists(campaign):
    with open_campaign(campaign) as session:
        store = session.store
        diamond, _ = store.get_samples(formula="C2")
        for formula, hardness_gpa, is_stable in ("C4", 200.0, False), ("C6", 50.0, True):
            changes = {"formula": formula, "hardness_gpa": hardness_gpa, "known_phase": None}
            changes |= {
                "dynamically_stable": is_stable,
                "cohesive_energy_ev": 7 + hardness_gpa / 1000,
            }
            store.save_sample(diamond.model_copy(update=changes))
        settings = store.settings
        assert [job.formula for job in create_verification_jobs(store, [], settings)] == [
            "C6",
            "C4",
            "C2",
        ]
        (job,) = create_verification_jobs(store, [], settings.updated({"verify": {"most": 1}}))
    assert job.formula == "C6"


def test_calculator_failure_names_its_cause_and_verification_resumes(tmp_path, run_command):
    (tmp_path / "tiny.yaml").write_text(SETTINGS)
    run_command("bno", "run", "tiny.yaml", cwd=tmp_path)
    directory, fault_file = tmp_path / "bno-campaign", tmp_path / "fault.txt"
    emt = CalculatorSettings(
        ase="faulty_calculator.FaultyEmt",
        arguments={"broken_file": str(fault_file)},
        atom_energies_ev="calculate",
    )
    fault_file.write_text("C2")
    with pytest.raises(bno.BnoError, match=r"C2 check .* the license server is down"):
        bno.verify_results(["C2"], directory, calculator=emt)
    assert (directory / "results/known-phases/diamond.cif").exists()

    fault_file.write_text("")
    (sample,) = bno.verify_results(["diamond"], directory, calculator=emt)
    assert (sample.finalist, sample.discovery) == (True, False)
    assert sample.reasons[0].startswith("cohesive energy below")
    assert "known phase diamond" in sample.reasons
