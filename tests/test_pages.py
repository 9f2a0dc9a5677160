"""The report and `bno gui`, in Chromium. A request to another server fails a test."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from campaigns import restore_stored_campaign
from conftest import PROGRAMS
from fireworks import FWorker
from playwright.sync_api import expect, sync_playwright
from pymatgen.core import Structure

import bno_workflows as bno
from bno_workflows.campaign.directory import CampaignDirectory
from bno_workflows.campaign.session import open_campaign
from bno_workflows.composition.formula import get_atomic_fractions
from bno_workflows.gui.server import create_app
from bno_workflows.launchpad.failures import fizzle_launch
from bno_workflows.properties.standardization import standardize_result
from bno_workflows.report.figures.finalist import compute_xray_peaks
from bno_workflows.schemas.results import Result
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_vacancies_a
from bno_workflows.utils.network import is_loopback

NAME = "=<img src=x onerror=alert(1)> $where $x^$"
DISABLED_FEATURES = "background-networking", "component-update", "sync", "quic"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=[f"--disable-{x}" for x in DISABLED_FEATURES]
        )


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []

    def block_remote_requests(route):
        if route.request.url.startswith(("file:", "http://127.0.0.1:")):
            return route.continue_()
        errors.append(route.request.url)
        return route.abort()

    page.route("**/*", block_remote_requests)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    yield page
    page.close()
    assert errors == []


@contextmanager
def serve_gui(directory):
    command = [PROGRAMS / "bno", "gui", "--dir", directory, "--port", "0"]
    env = {key: value for key, value in os.environ.items() if key != "BNO_GUI_PASSWORD"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def list_figure_names(page, report):
    page.goto(report.as_uri())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 500)")
    names = page.locator("figure").evaluate_all("figures => figures.map((figure) => figure.id)")
    for name in names:
        assert (report.parent / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (report.parent / f"figures/{name}.png").exists()
    return names


def test_report_and_gui_of_a_verified_binary_campaign(page, tmp_path):
    with restore_stored_campaign(2, tmp_path), serve_gui(tmp_path) as address:
        names = list_figure_names(page, bno.write_report(tmp_path))
        assert names == ["hardness-stability", "hull", "rounds", "maps", "c-BN"]
        expect(page.locator("tbody tr").nth(1)).to_contain_text(["gpaw:pbe-800-0.5"])
        expect(page.locator("h3")).to_have_text("Known phases")
        assert "Discoveries: 0." in page.content()
        assert "& 63.5 &" in (tmp_path / "results/table1.tex").read_text()

        page.goto(address)
        page.locator("use[href='#known']").click()
        expect(page.locator("h1")).to_have_text("B₂N₂")
        canvas = page.locator("canvas").first
        before = canvas.screenshot()
        canvas.drag_to(
            canvas, source_position={"x": 50, "y": 50}, target_position={"x": 200, "y": 90}, steps=5
        )
        assert canvas.screenshot() != before
        with page.expect_download() as download:
            page.get_by_role("link", name="CIF").first.click()
        structure = Structure.from_str(download.value.path().read_text(), "cif")
        assert (structure.get_space_group_info()[0], len(structure)) == ("F-43m", 8)
        assert download.value.suggested_filename == "c-BN.cif"

        page.get_by_role("link", name="Report").click()
        expect(page.locator("#c-BN")).to_be_visible()

        # An earlier release named this figure after the cell.
        report_path, figures = tmp_path / "results/report.html", tmp_path / "results/figures"
        report_path.write_text(report_path.read_text().replace('id="c-BN"', 'id="B2N2"'))
        for name in "B2N2.png", "mine.png":
            (figures / "c-BN.png").copy(figures / name)
        bno.write_report(tmp_path)
        assert [(figures / f"{name}.png").exists() for name in ("B2N2", "mine")] == [False, True]


def test_quaternary_pages_escape_names_and_show_new_failures(page, campaign_directory):
    settings = bno.load_settings("bcno").updated(
        {"name": NAME, "learning": {"folds": 2, "trees": 5}}
    )
    rows = ["formula,E_coh,density,H"]
    for formula in settings.space.get_initial_formulas():
        b, c, n, _ = get_atomic_fractions(formula, settings.space.elements)
        rows.append(f"{formula},{5 + 3 * c + 2 * b},{0.1 + c / 20},{90 * c + 200 * b * n}")
    table = campaign_directory.with_name("<i>.csv")
    table.write_text("\n".join(rows))
    bno.import_data([table], campaign_directory, settings, level=NAME)
    bno.submit_campaign(settings, campaign_directory)

    assert list_figure_names(page, bno.write_report(campaign_directory)) == [
        "hardness-stability",
        "rounds",
        "maps",
        "parity",
    ]
    expect(page.locator("h1")).to_have_text(f"{NAME}: B-C-N-O")
    with (
        serve_gui(campaign_directory) as address,
        CampaignDirectory(campaign_directory).open_launchpad() as launchpad,
    ):
        page.goto(address)
        page.get_by_role("link", name=NAME).click()
        expect(page.locator("svg[role=img]")).to_have_count(3)
        firework, launch_id = launchpad.checkout_fw(FWorker(), str(campaign_directory))
        fizzle_launch(launchpad, launch_id, "error", f"No license. {NAME}")
        page.get_by_role("link", name="Some fireworks have failed").click()
        expect(page.locator("div.failure")).to_contain_text(f"No license. {NAME}")
        expect(page.locator(".failure")).to_contain_text(f"lpad rerun_fws -i {firework.fw_id}")
        page.get_by_role("link", name=firework.name).click()
        expect(page.locator("#json")).to_contain_text("onerror=alert(1)")
        page.goto(f"{address}{firework.name.split()[0]}/")
        page.get_by_role("link", name="Its workflow").click()
        page.wait_for_function("window.cy && cy.edges && cy.edges().length == 8")
        expect(page.locator("#json")).to_contain_text("onerror=alert(1)")
        page.get_by_role("link", name="Campaign").click()
        page.get_by_label("Formula").fill("C")
        page.keyboard.press("Enter")
        expect(page.locator("tbody").first).to_contain_text("<i>.csv, line")


def test_every_route_requires_login_on_other_hosts(emt_campaign):
    assert list(filter(is_loopback, ("0.0.0.0", "node7", "", "a.sock", "::1"))) == ["::1"]
    with open_campaign(emt_campaign.directory) as campaign:
        app = create_app(campaign, "sésame")
        examples = dict.fromkeys(("fw_id", "wf_id", "repeat", "num_intervals"), 1)
        for rule in app.url_map.iter_rules():
            _, path = rule.build({name: examples.get(name, "x") for name in rule.arguments})
            for login in None, ("bno", "wrong"):
                assert app.test_client().get(path, auth=login).status_code == 401
        response = app.test_client().get("/campaign/Ni2/1.json", auth=("bno", "sésame"))
        assert json.loads(response.text)[0]["formula"] == "Ni2"
        on_loopback = create_app(campaign, None).test_client()
        assert on_loopback.get("/", headers={"Host": "rebound.example:5000"}).status_code == 403
        assert on_loopback.get("/campaign/$where/").status_code == 404


def test_vacancies_are_found_only_at_missing_atoms(phases):
    atoms = phases["c-BN"].to_ase().repeat(2)
    expected_a = atoms.positions[3].copy()
    del atoms[3]
    (actual_a,) = find_vacancies_a(Crystal.from_ase(atoms))
    assert actual_a == pytest.approx(expected_a, abs=0.01)
    assert [
        len(find_vacancies_a(phases[name])) for name in ("diamond", "graphite", "alpha-B12")
    ] == [0] * 3


def test_xray_pattern_of_diamond_matches_experiment(phases):
    diamond = Result(
        formula="C2", reduced_formula="C", level="", structure=phases["diamond"].as_dict()
    )
    peaks = compute_xray_peaks(standardize_result(diamond))
    assert [peak.hkl for peak in peaks] == ["1 1 1", "2 2 0", "3 1 1"]
    assert [peak.two_theta_deg for peak in peaks] == pytest.approx([43.9, 75.3, 91.5], abs=0.3)
