"""The interface of release 0.4.0. A later release may add to it, and may not remove or rename."""

import json

import pytest
from campaigns import EMT_SETTINGS, STORED_DIRECTORY
from fireworks.utilities.fw_serializers import load_object
from public_interface import describe_commands, describe_signature, list_stored_keys

import bno_workflows as bno
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.schemas.jobs import VerificationJob
from bno_workflows.schemas.learning import CompositionPrediction, Decision, Scores
from bno_workflows.schemas.results import PhononDos
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.search import Candidate, ImportedSearch, SearchState, UspexStructure
from bno_workflows.schemas.status import (
    CampaignStatus,
    JobStatus,
    RoundStatus,
    SetupCheck,
    WorkEstimate,
)
from bno_workflows.schemas.training import FrameErrors, Label, SelectedStructures
from bno_workflows.schemas.verification import (
    BandTopOrbital,
    ElectronicDos,
    ElectronicStructure,
    SinglePointCheck,
    Verification,
)
from bno_workflows.search.backends import run_search
from bno_workflows.search.uspex.driver import get_run_directory
from bno_workflows.store.collections import get_campaign_id
from bno_workflows.workflows.jobs import create_job

EXPECTED = json.loads((STORED_DIRECTORY / "interface_0.4.0.json").read_text())
RECORD_MODELS = {
    "band top orbital": BandTopOrbital,
    "campaign status": CampaignStatus,
    "candidate": Candidate,
    "check": SinglePointCheck,
    "choice": CompositionPrediction,
    "selected structures": SelectedStructures,
    "decision": Decision,
    "electronic": ElectronicStructure,
    "electronic DOS": ElectronicDos,
    "setup check": SetupCheck,
    "USPEX structure": UspexStructure,
    "frame errors": FrameErrors,
    "imported search": ImportedSearch,
    "job": VerificationJob,
    "job status": JobStatus,
    "label": Label,
    "phonon DOS": PhononDos,
    "round status": RoundStatus,
    "sample": Sample,
    "scores": Scores,
    "search state": SearchState,
    "verification": Verification,
    "work estimate": WorkEstimate,
}
TASK_PARAMETERS = {
    "tasks.SearchTask": ["formula", "round", "repeat"],
    "tasks.RelaxTask": ["formula", "round", "repeat", "job"],
    "tasks.ElasticTask": ["formula", "round", "repeat", "job"],
    "tasks.PhononTask": ["formula", "round", "repeat", "job"],
    "tasks.RecordTask": ["formula", "round"],
    "tasks.LearnTask": ["round"],
    "tasks.ScoreTask": ["round"],
    "job_tasks.VerifyTask": ["job", "step"],
    "job_tasks.ChooseTask": ["job", "step"],
    "job_tasks.LabelTask": ["job", "step"],
    "job_tasks.VariableSearchTask": ["job", "step"],
}


def compute_identities():
    def get_level(calculator):
        return create_calculator(
            bno.Settings().updated({"calculator": calculator}).calculator
        ).level

    uspex_settings = bno.load_settings("uspex-vasp").updated({"seed": 3, "max_core_hours": 10})
    verifier = bno.Settings().verify_calculator
    verifier_level = create_calculator(verifier).level
    return {
        "GPAW level": get_level({"gpaw": {"cutoff_ev": 600}}),
        "default VASP level": get_level({"vasp": {}}),
        "VASP level": get_level(
            {"vasp": {"potcars": {"B": "B_h"}, "incar": {"all": {"sigma": 0.1}}}}
        ),
        "ASE level": get_level(EMT_SETTINGS["calculator"]),
        "USPEX directory": get_run_directory(uspex_settings, "B2N2", 1).name,
        "campaign id": get_campaign_id("quick"),
        "job id": create_job("verify", "B2N2", 1, verifier, ["check"], verifier_level).job_id,
    }


def run_seeded_search(formula, changes):
    settings = bno.Settings(seed=7).updated(changes)
    calculator = create_calculator(settings.search_calculator)
    *_, state = run_search(calculator, formula, 1, settings, SearchState())
    stored = state.model_dump()
    return {
        "tried": stored["tried"],
        "generation": stored["generation"],
        "net_count": len(stored["tried_nets"]),
        "lowest_ev": stored["candidates"][0]["enthalpy_ev"],
    }, stored["origin_bests_ev"]


SEARCHES = {
    "B3N2O": {"search": {"structures": 8, "population": 8}},
    "Ni2Cu2": {
        "calculator": EMT_SETTINGS["calculator"],
        "search": {"structures": 12, "population": 4},
    },
}


def list_dotted_keys(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from list_dotted_keys(value, f"{prefix}{key}.")


@pytest.mark.parametrize("command", EXPECTED["commands"])
def test_commands_keep_their_flags(command):
    actual = describe_commands()[command]
    expected = EXPECTED["commands"][command]
    assert {name: actual.get(name) for name in expected} == expected
    assert not [name for name in actual.keys() - expected if actual[name]["required"]]


@pytest.mark.parametrize("name", EXPECTED["signatures"])
def test_public_functions_keep_their_parameters(name):
    actual, expected = describe_signature(name), EXPECTED["signatures"][name]
    assert actual["positional"][: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword"]) <= {*actual["positional"], *actual["keyword"]}


@pytest.mark.parametrize("name", TASK_PARAMETERS)
def test_stored_firetasks_load(name):
    document = dict.fromkeys(TASK_PARAMETERS[name], 1)
    document["_fw_name"] = f"{{{{bno_workflows.workflows.{name}}}}}"
    assert load_object(dict(document)).to_dict() == document


@pytest.mark.parametrize("name", RECORD_MODELS)
def test_records_keep_their_stored_keys(name):
    assert set(EXPECTED["records"][name]) <= set(list_stored_keys(RECORD_MODELS[name]))


def test_settings_keep_their_keys():
    stored = bno.load_settings("uspex-vasp").model_dump(mode="json")
    assert set(EXPECTED["settings"]) <= set(list_dotted_keys(stored))


def test_identity_hashes_are_unchanged():
    assert compute_identities() == EXPECTED["identities"]


@pytest.mark.parametrize("formula", SEARCHES)
def test_seeded_search_is_unchanged(formula):
    actual = run_seeded_search(formula, SEARCHES[formula])
    for actual_values, expected_values in zip(actual, EXPECTED["searches"][formula], strict=True):
        assert actual_values == pytest.approx(expected_values, abs=0.005)
