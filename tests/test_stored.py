"""Campaigns stored by earlier releases still open. The fixture files are never regenerated."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ase.io.cube import read_cube_data
from campaigns import STORED_DIRECTORY, read_verified_records, restore_stored_campaign
from fireworks import Firework
from fireworks.utilities.fw_serializers import load_object
from pymatgen.core import Structure

import bno_workflows as bno
from bno_workflows.calculators.factory import create_calculator, resolve_bundled_potential
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.schemas.base import SCHEMA_VERSION
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.search import SearchState
from bno_workflows.store import migrations
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.workflows.samples import publish_sample

MIGRATED_KEYS = {"structure", "elastic_tensor_gpa", "discovery", "reasons"}


def test_every_schema_has_a_fixture():
    assert len(list(STORED_DIRECTORY.glob("schema_*.json.gz"))) == SCHEMA_VERSION


def test_schema_1_campaign_opens_and_is_migrated(tmp_path):
    """The file is a `quick` campaign, reduced to one composition."""
    with restore_stored_campaign(1, tmp_path) as (directory, launchpad, stored):
        assert bno.read_status(tmp_path).finished
        samples = bno.read_results(tmp_path, every_sample=True)
        with open_campaign(directory.path) as campaign:
            store = campaign.store
            assert store.get_round(1).decision.choices
            assert SearchState.model_validate(
                store.get_step("B6N6", 1, "search")["output"]
            ).finished
            assert Result.model_validate(
                store.get_step("B6N6", 1, "elastic")["output"]
            ).hardness_gpa

        launchpad.db.bno_campaigns.update_one({}, {"$set": {"schema_version": SCHEMA_VERSION + 1}})
        with pytest.raises(bno.BnoError, match="newer release"):
            bno.read_results(tmp_path)

    metadata_keys = {"_id", "campaign", "schema_version"}
    for document in stored["bno_samples"]:
        (sample,) = (s.model_dump() for s in samples if s.repeat == document["repeat"])
        unchanged_keys = set(document) - metadata_keys - MIGRATED_KEYS
        assert all(sample[key] == document[key] for key in unchanged_keys)
        assert Structure.from_dict(sample["structure"]).matches(
            Structure.from_dict(document["structure"])
        )
    cubic = samples[0]
    assert (cubic.formula, cubic.name, cubic.reasons) == ("B6N6", "c-BN", ["known phase c-BN"])
    assert (cubic.atom_count, cubic.discovery, cubic.c15_gpa) == (8, False, 0)
    assert (cubic.c11_gpa + 2 * cubic.c12_gpa) / 3 == pytest.approx(cubic.bulk_modulus_gpa, abs=0.1)
    assert (cubic.c11_gpa, cubic.c44_gpa) == pytest.approx((780, 445), rel=0.08)
    tasks = {type(Firework.from_dict(firework).tasks[0]) for firework in stored["fireworks"]}
    assert len(tasks) == 7


def test_schema_2_campaign_is_migrated_and_resumes(tmp_path):
    """The file is a one-round B-N campaign with c-BN verified by GPAW."""
    with restore_stored_campaign(2, tmp_path) as (directory, _, stored):
        with open_campaign(directory.path) as campaign:
            store = campaign.store
            settings = store.settings
            # It continues with the potential that its release bundled, a file of format 1.
            level = store.levels["properties"]
            assert level != create_calculator(store.settings.calculator).level
            bundled = resolve_bundled_potential(store.settings.calculator, level)
            assert create_calculator(bundled).level == level
        cubic = bno.run_campaign(settings.updated({"report": False}), tmp_path)[0]
        assert bno.read_status(tmp_path).jobs.done == 5
    (document,) = (
        d for d in stored["bno_samples"] if (d["formula"], d["repeat"]) == ("B2N2", cubic.repeat)
    )
    actual, expected = cubic.verification.model_dump(), document["verification"]
    assert actual["check"] == expected["check"]
    assert actual["electronic"]["dos"] == expected["electronic"]["dos"]
    for key in expected["result"].keys() - MIGRATED_KEYS:
        assert actual["result"][key] == expected["result"][key]
    verified = cubic.verification.result
    assert (cubic.discovery, cubic.reasons) == (False, ["known phase c-BN"])
    assert (verified.atom_count, verified.known_phase, verified.c14_gpa) == (8, "c-BN", 0)
    orbital = cubic.verification.electronic.band_top[0]
    assert verified.to_pymatgen()[orbital.site].specie.symbol == orbital.element == "N"
    assert cubic.verification.result.hardness_gpa == pytest.approx(63.5, abs=0.1)
    (cube_path,) = tmp_path.glob("results/gpaw-*/B2N2-*/band_top.cube")
    density, atoms = read_cube_data(str(cube_path))
    assert np.allclose(atoms.positions, verified.to_pymatgen().cart_coords, atol=1e-4)
    atoms.append("X")
    atoms.positions[-1] = np.argwhere(density == density.max())[0] / density.shape @ atoms.cell
    assert atoms.get_distances(-1, np.flatnonzero(atoms.numbers == 7), mic=True).min() < 0.6
    assert len({type(Firework.from_dict(fw).tasks[0]) for fw in stored["fireworks"]}) == 8
    for name in "ChooseTask", "LabelTask":
        task = {
            "_fw_name": f"{{{{bno_workflows.workflows.job_tasks.{name}}}}}",
            "job": "",
            "step": "",
        }
        assert type(load_object(task)).__name__ == name


def test_settings_missing_from_an_earlier_release_are_frozen_on_resume(tmp_path):
    with (
        restore_stored_campaign(2, tmp_path) as (directory, _, _),
        open_campaign(tmp_path) as campaign,
    ):
        store = campaign.store
        new_settings = store.settings.updated({"learning": {"model": "forests"}})
        bno.submit_campaign(new_settings, tmp_path)
        with pytest.raises(bno.BnoError, match=r"learning\.model was forests"):
            bno.submit_campaign(store.settings, tmp_path)
        directory.server.set_keep_running(False)


def test_schema_3_export_is_migrated_and_its_tasks_rerun(campaign_directory):
    """The file is a Ni-Cu campaign with a variable search, imported data and a label."""
    bno.import_campaign(STORED_DIRECTORY / "schema_3.json.gz", campaign_directory)
    before = read_verified_records(campaign_directory)
    assert [sample.source for sample in before["samples"] if sample.source] == ["own.csv, line 2"]
    assert [len(labels) for labels in before["labels"].values()] == [1]
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        fw_ids_by_task = {
            f["spec"]["_tasks"][0]["_fw_name"]: f["fw_id"] for f in launchpad.fireworks.find()
        }
        assert "{{bno_workflows.workflows.job_tasks.VariableSearchTask}}" in fw_ids_by_task
        for fw_id in fw_ids_by_task.values():
            launchpad.rerun_fw(fw_id)
        bno.run_campaign(None, campaign_directory, workers=1)
    migrated_names = sorted(re.sub(r"[()]", "", name) for name in before["fireworks"])
    assert read_verified_records(campaign_directory) == before | {"fireworks": migrated_names}


def test_migration_survives_interruption_and_concurrency_and_leaves_steps(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with restore_stored_campaign(2, tmp_path) as (_, launchpad, stored):
        database, campaign_id = launchpad.db, stored["bno_campaigns"][0]["_id"]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(migrations, "update_crystal_names", raise_interrupt)
            CampaignStore(database, campaign_id)
        assert database.bno_campaigns.find_one()["schema_version"] == SCHEMA_VERSION
        # A task of the earlier release, which was still running, stores its sample again.
        outdated = stored["bno_samples"][-1]
        database.bno_samples.replace_one({"_id": outdated["_id"]}, outdated)
        with ThreadPoolExecutor(4) as workers:
            store, *_ = workers.map(CampaignStore, [database] * 4, [campaign_id] * 4)
        migrated = store.get_samples()
        assert all(sample.name and sample.volume_a3 for sample in migrated)
        assert list(database.bno_steps.find()) == stored["bno_steps"]

        # An unfinished campaign publishes the same samples from its unmigrated steps.
        database.bno_samples.delete_many({})
        for sample in migrated:
            publish_sample(store, sample.formula, sample.repeat, sample.round)
        assert store.get_samples() == migrated


def test_rows_imported_by_an_earlier_release_are_not_imported_twice(tmp_path):
    with restore_stored_campaign(1, tmp_path) as (_, launchpad, stored):
        document = stored["bno_samples"][0]
        row = {key: document[key] for key in ("structure", "hardness_gpa", "density_per_a3")}
        keys = "campaign", "formula", "reduced_formula", "schema_version"
        launchpad.db.bno_samples.insert_one(
            row
            | {key: document[key] for key in keys}
            | {"level": "mine", "converged": True, "elastically_stable": True, "round": 0}
            | {"repeat": 1001, "source": "rows.json, item 1", "content_hash": "of schema 3"}
        )
        (tmp_path / "rows.json").write_text(json.dumps([row, row | {"hardness_gpa": 1}]))
        for _ in range(2):
            samples = bno.import_data([tmp_path / "rows.json"], tmp_path, level="mine")
            assert sorted(sample.repeat for sample in samples) == [1001, 1002]
        assert launchpad.db.bno_samples.count_documents({"level": "mine"}) == 2


def test_schema_4_export_opens(campaign_directory):
    """The file is a one-round Ni-Cu campaign."""
    bno.import_campaign(STORED_DIRECTORY / "schema_4.json.gz", campaign_directory)
    (nickel,) = bno.read_results(campaign_directory, where="name=Ni2")
    assert (nickel.space_group, nickel.atom_count) == ("Fm-3m", 4)
    assert nickel.c11_gpa == nickel.elastic_tensor_gpa[0][0] > nickel.c12_gpa > 0
