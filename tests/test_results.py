"""Listings, names and result files, on a real database with synthetic properties."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest
from ase.build import bulk
from campaigns import EMT_SETTINGS
from test_known_phases import build_polytype

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.cli.results import print_discoveries
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.report.data import ReportData
from bno_workflows.report.figures.diagnostics import plot_convergence
from bno_workflows.report.result_files import write_result_files
from bno_workflows.schemas.results import Result
from bno_workflows.schemas.rounds import Round
from bno_workflows.schemas.samples import Sample
from bno_workflows.store.campaign import CampaignStore
from bno_workflows.store.queries import select_samples
from bno_workflows.store.status import get_campaign_status
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import describe_geometry
from bno_workflows.workflows.jobs import create_verification_jobs
from bno_workflows.workflows.samples import publish_sample

# Two polytypes of one space group and density, which only their structures distinguish.
FIRST, SECOND = build_polytype("ABCAB"), build_polytype("ABABCABCAC")
THIRD = build_polytype("ABCBAB")


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    directory = CampaignDirectory(tmp_path_factory.mktemp("results"))
    with directory.acquire_run_lock(), directory.open_launchpad() as launchpad:
        yield launchpad.db


@pytest.fixture
def store(database, request):
    changes = {"name": request.node.name[:40], "report": False}
    changes["verify"] = {"calculator": EMT_SETTINGS["calculator"]}
    settings = bno.Settings().updated(changes)
    store = CampaignStore.create_campaign(
        database, settings, {"search": "test", "properties": "test"}
    )
    for round_number in 1, 2:
        store.add_round(Round(round=round_number, size=0, learning_fw_ids=[]))
    return store


def publish_atoms(store, atoms, repeat=1, round_number=1, hardness_gpa=50, energy_ev=-7.0):
    crystal = Crystal.from_ase(atoms)
    result = Result(
        formula=crystal.formula,
        reduced_formula=reduce_formula(crystal.formula),
        level="test",
        converged=True,
        elastically_stable=True,
        dynamically_stable=True,
        hardness_gpa=hardness_gpa,
        energy_ev=energy_ev,
        cohesive_energy_ev=-energy_ev,
        **describe_geometry(crystal),
    )
    values = {"input_hash": "", "output": result.model_dump()}
    store.save_step(crystal.formula, repeat, "phonon", values)
    publish_sample(store, crystal.formula, repeat, round_number)


def publish_check(store, name, **values):
    (job,) = create_verification_jobs(store, [name], store.settings)
    store.add_jobs([job])
    step = {"input_hash": "", "output": {"converged": True} | values}
    store.save_step(*job.get_step_key("check"), step)
    (sample,) = store.get_samples(formula=job.formula, repeat=job.repeat)
    publish_sample(store, job.formula, job.repeat, sample.round)


def list_names(store, *conditions, **options):
    return [sample.name for sample in select_samples(store, conditions, **options).samples]


def test_crystal_counts_once_whichever_cells_and_rounds_found_it(store, tmp_path):
    cubic = bulk("BN", "zincblende", 3.62)
    arguments = [
        (FIRST, 1, 1),
        (FIRST * (2, 1, 1), 1, 2),
        (FIRST * (3, 1, 1), 1, 2),
        (SECOND, 2, 2, 58, -7.0001),
        (cubic, 1, 1, 62),
        (cubic * (3, 1, 1), 1, 2, 62),
    ]
    with ThreadPoolExecutor(len(arguments)) as workers:
        list(workers.map(lambda values: publish_atoms(store, *values), arguments))
    assert list_names(store) == ["B10N10", "B5N5", "c-BN"]
    assert sorted(list_names(store, all_samples=True)) == ["B10N10", *["B5N5"] * 3, "c-BN", "c-BN"]
    assert [status.discoveries for status in get_campaign_status(store).rounds] == [1, 1]
    count_axes, hardness_axes, _ = plot_convergence(ReportData.from_store(store, "test", 0)).axes
    assert list(count_axes.lines[1].get_ydata()) == [1, 2]
    assert list(hardness_axes.lines[1].get_ydata()) == [50, 58]
    write_result_files(tmp_path, store)
    files = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.cif"))
    assert files == ["B10N10.cif", "B5N5.cif", "known-phases/c-BN.cif"]


def test_refutation_covers_duplicates_and_keeps_names_and_user_files(store, tmp_path):
    publish_atoms(store, THIRD)
    publish_atoms(store, THIRD * (2, 1, 1), energy_ev=-7.001)
    publish_atoms(store, THIRD[::-1], repeat=2)
    publish_atoms(store, build_polytype("ABCABACB"), energy_ev=-6.95)
    publish_atoms(store, build_polytype("ABABABCB"), repeat=2, energy_ev=-6.9)
    write_result_files(tmp_path, store)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["B6N6.cif", "B8N8.cif"]
    (tmp_path / "B6N6.cif").copy(tmp_path / "copy.cif")
    (tmp_path / "B12N12.cif").write_text("data_mine")

    for name in "B6N6", "B8N8":
        publish_check(store, name, largest_stress_gpa=20)
    assert list_names(store, "discovery=true", all_samples=True) == ["B8N8-2"]
    write_result_files(tmp_path, store)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "B12N12.cif",
        "B8N8-2.cif",
        "copy.cif",
    ]
    samples = select_samples(store, all_samples=True).samples
    assert len(set(bno.export_results(samples, tmp_path / "all", "cif"))) == 5


def test_known_phase_is_verified_by_name_and_its_gap_can_be_queried(store):
    publish_atoms(store, bulk("BN", "zincblende", 3.62))
    publish_atoms(store, FIRST)
    publish_check(store, "c-BN", gap_ev=4.5, cohesive_energy_ev=7.0)
    publish_check(store, "B5N5", gap_ev=0.2)
    (sample,) = select_samples(store, ["gap_ev>1"]).samples
    assert (sample.known_phase, sample.discovery) == ("c-BN", False)
    assert sample.reasons == ["known phase c-BN"]
    assert list_names(store, sort="-gap_ev") == ["c-BN", "B5N5"]
    assert list_names(store, "lattice_c_a>10", "density_g_per_cm3>3") == ["B5N5"]


def test_report_of_an_import_has_every_row_and_names_missing_columns(tmp_path):
    rows = [f"B{1 + index // 2}N,{30 + 2 * index}" for index in range(12)]
    (tmp_path / "table.csv").write_text("\n".join(["formula,hardness", *rows]))
    directory = tmp_path / "campaign"
    bno.import_data([tmp_path / "table.csv"], directory, level="mine")
    report_path = bno.write_report(directory, level="mine")
    table = list(csv.DictReader(report_path.with_name("table1.csv").read_text().splitlines()))
    assert sorted(float(row["hardness_gpa"]) for row in table) == list(range(30, 54, 2))
    assert len({row["name"] for row in table}) == 12
    page = report_path.read_text()
    assert page.count("table.csv, line") == 12
    for column in "cohesive_energy", "density":
        assert f"12 of the 12 imported rows have no <code>{column}</code>" in page


def test_known_phase_table_keeps_reliability_reasons(capsys):
    sample = Sample(
        formula="O12",
        reduced_formula="O",
        level="test",
        round=1,
        repeat=1,
        converged=True,
        known_phase="O2",
        reasons=["molecular", "known phase O2"],
    )
    print_discoveries([sample])
    output = capsys.readouterr().out
    assert "O2 (1)" in output
    assert output.endswith("(1) no discovery: molecular\n")
