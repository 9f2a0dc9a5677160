"""Settings and helpers for end-to-end campaign tests."""

import gzip
import json
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from bson import json_util
from ruamel.yaml import YAML

from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign

STORED_DIRECTORY = Path(__file__).parent / "stored"
# EMT with a minimal search avoids loading JAX in tests of the workflow infrastructure.
EMT_SETTINGS = {
    "report": False,
    "calculator": {
        "ase": "ase.calculators.emt.EMT",
        "atom_energies_ev": {"Ni": 4.44, "Cu": 3.51},
    },
    "space": {
        "elements": ["Ni", "Cu"],
        "even_electrons": False,
        "min_atoms": 2,
        "max_atoms": 3,
        "grid_atoms": 2,
        "grid_step": 1,
    },
    "search": {"structures": 2, "repeats": 1},
    "properties": {"phonons": "none"},
    "learning": {"trees": 5, "folds": 2, "per_round": 1, "max_rounds": 3, "patience": 3},
}
FAST_FW_CONFIG = {
    "PING_TIME_SECS": 0.5,
    "RUN_EXPIRATION_SECS": 8,
    "RAPIDFIRE_SLEEP_SECS": 0.3,
    "QUEUE_UPDATE_INTERVAL": 0.1,
}


def update_yaml(path, **changes):
    yaml = YAML()
    yaml.width = 10_000
    yaml.dump(dict(yaml.load(path)) | changes, path)


def round_floats(records):
    """Round to 4 decimals: EMT caches its neighbor list, so later digits depend on the worker."""
    text = json.dumps(records, default=lambda record: record.model_dump())
    return json.loads(text, parse_float=lambda number: round(float(number), 4))


def read_verified_records(campaign_directory):
    """Return the campaign's records, asserting that each firework exists once and completed."""
    with open_campaign(campaign_directory) as campaign:
        store, launchpad = campaign.store, campaign.launchpad
        rounds = [store.get_round(summary.round).model_dump() for summary in store.get_rounds()]
        planned_fw_ids = [part.fw_ids for part in (*store.get_compositions(), *store.get_jobs())]
        planned_fw_ids += [document["learning_fw_ids"] for document in rounds]
        fireworks = list(launchpad.fireworks.find({"spec.bno_campaign_id": store.id}))
        assert sorted(fw["fw_id"] for fw in fireworks) == sorted(
            i for ids in planned_fw_ids for i in ids
        )
        assert Counter(fw["state"] for fw in fireworks) == {"COMPLETED": len(fireworks)}
        workflows = list(launchpad.workflows.find({"metadata.bno_campaign_id": store.id}))
        assert sorted(sorted(workflow["nodes"]) for workflow in workflows) == sorted(planned_fw_ids)
        assert {workflow["state"] for workflow in workflows} == {"COMPLETED"}
        steps = launchpad.db.bno_steps.find({"campaign": store.settings.name})
        return {
            "samples": [s.model_copy(update={"run_directories": {}}) for s in store.get_samples()],
            "decisions": [document["decision"] for document in rounds],
            "scores": [document["scores"] for document in rounds],
            "fireworks": sorted(firework["name"] for firework in fireworks),
            "steps": sorted((s["formula"], s["repeat"], s["step"]) for s in steps),
            "labels": {level: list(store.iter_labels(level)) for level in store.get_label_levels()},
        }


@contextmanager
def restore_stored_campaign(version, path):
    stored = json_util.loads(
        gzip.decompress((STORED_DIRECTORY / f"schema_{version}.json.gz").read_bytes())
    )
    directory = CampaignDirectory(path)
    with directory.acquire_run_lock():
        directory.write_campaign_name(stored["bno_campaigns"][0]["campaign"])
    with directory.open_launchpad() as launchpad:
        for collection, documents in stored.items():
            launchpad.db[collection].insert_many(documents)
        yield directory, launchpad, stored
