"""`bno export` and `bno import`."""

import gzip

import pytest
from campaigns import read_verified_records, round_floats
from fireworks import Firework, FWorker, ScriptTask
from fireworks.core.rocket_launcher import launch_rocket

import bno_workflows as bno
from bno_workflows.api import archive
from bno_workflows.campaign.directory import CampaignDirectory


@pytest.fixture(scope="module")
def archive_file(emt_campaign, tmp_path_factory, run_command):
    path = tmp_path_factory.mktemp("backups") / "metals.json.gz"
    run_command("bno", "export", path, "--dir", emt_campaign.directory)
    return path


def read_documents(campaign_directory):
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        names = set(launchpad.db.list_collection_names()) - {"fw_id_assigner", "bno_imports"}
        documents = {n: sorted(map(str, launchpad.db[n].find({}, {"_id": 0}))) for n in names}
        return {name: texts for name, texts in documents.items() if texts}


def test_export_and_import_preserve_every_document(
    archive_file, emt_campaign, campaign_directory, run_command, get_cli_error
):
    password = CampaignDirectory(emt_campaign.directory).connect_launchpad().password.encode()
    assert password not in gzip.decompress(archive_file.read_bytes())
    assert "exists" in get_cli_error("export", archive_file, "--dir", emt_campaign.directory)
    run_command("bno", "import", archive_file, "--dir", campaign_directory)
    assert read_documents(campaign_directory) == read_documents(emt_campaign.directory)
    assert "already contains" in get_cli_error("import", archive_file, "--dir", campaign_directory)
    # Without a settings argument, it uses the imported settings.
    assert "finished" in run_command("bno", "run", cwd=campaign_directory).stdout


def test_partial_campaign_resumes_after_import_into_a_shared_server(
    emt_campaign, campaign_directory, monkeypatch
):
    settings = emt_campaign.settings
    path = campaign_directory.with_name("half.json.gz")
    bno.submit_campaign(settings, campaign_directory)
    monkeypatch.chdir(campaign_directory)  # launch_rocket writes to the working directory
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        for _ in range(7):
            launch_rocket(launchpad, FWorker(), strm_lvl="ERROR")
        launchpad.checkout_fw(FWorker(), str(campaign_directory))
        bno.export_campaign(path, campaign_directory)

    server_directory = CampaignDirectory(campaign_directory.with_name("host"))
    client_directory = campaign_directory.with_name("guest")
    bno.submit_campaign(settings.updated({"name": "neighbor"}), server_directory.path)
    with server_directory.open_launchpad() as launchpad:
        launchpad.checkout_fw(FWorker(), str(campaign_directory))
        existing_documents = (
            list(launchpad.fireworks.find().sort("fw_id")),
            list(launchpad.launches.find()),
        )
        uri = f"mongodb://bno:{launchpad.password}@127.0.0.1:{launchpad.port}/fireworks"
        bno.init_campaign(folder=client_directory, mongo_uri=f"{uri}?authSource=admin")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(archive, "refresh_workflows", lambda *_: 1 / 0)  # simulates a kill
            bno.import_campaign(path, client_directory)
        bno.import_campaign(path, client_directory)
        bno.run_campaign(bno.load_settings(client_directory / "campaign.yaml"), client_directory)
        assert round_floats(read_verified_records(client_directory)) == emt_campaign.records
        assert existing_documents == (
            list(
                launchpad.fireworks.find({"fw_id": {"$lte": len(existing_documents[0])}}).sort(
                    "fw_id"
                )
            ),
            list(launchpad.launches.find({"launch_id": 1})),
        )


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [
        (lambda data: data[:-40], "not a complete file"),
        (lambda data: gzip.compress(gzip.decompress(data).rsplit(b"\n", 2)[0]), "truncated"),
        (lambda data: gzip.compress(b"[1]"), "not a file of"),
        (lambda data: b"", "not a file of"),
    ],
)
def test_import_of_a_corrupt_archive_writes_no_files(
    archive_file, campaign_directory, corrupt_bytes, message
):
    path = campaign_directory.with_name("damaged.gz")
    path.write_bytes(corrupt_bytes(archive_file.read_bytes()))
    with pytest.raises(bno.BnoError, match=message):
        bno.import_campaign(path, campaign_directory)
    assert not campaign_directory.exists()


def test_ids_reused_after_lpad_reset_are_rejected_until_export_and_import(
    emt_campaign, campaign_directory
):
    settings = emt_campaign.settings
    target_directory = campaign_directory.with_name("moved")
    bno.submit_campaign(settings, campaign_directory)
    with CampaignDirectory(campaign_directory).open_launchpad() as launchpad:
        launchpad.reset("", require_password=False, max_reset_wo_password=100)
        launchpad.add_wf(Firework(ScriptTask.from_str("true")))
        with pytest.raises(bno.BnoError, match="After an `lpad reset`"):
            bno.submit_campaign(settings, campaign_directory)
    path = campaign_directory.with_name("backup.gz")
    bno.export_campaign(path, campaign_directory)
    bno.import_campaign(path, target_directory)
    bno.run_campaign(settings, target_directory)
    assert round_floats(read_verified_records(target_directory)) == emt_campaign.records
