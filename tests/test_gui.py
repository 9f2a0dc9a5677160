"""The unmodified FireWorks web GUI on a campaign's LaunchPad."""

import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

from conftest import PROGRAMS
from slurm import find_free_port, wait_until

from bno_workflows.campaign.directory import CampaignDirectory

PAGES = "", "wf/1", "wf/1/json", "fw/1", "fw/1/details", "wf/", "fw/", "report/", "dashboard/"


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def test_every_page_type_loads_and_omits_the_password(emt_campaign):
    port = find_free_port()
    browser = build_opener(ProxyHandler({}))
    command = [PROGRAMS / "lpad", "webgui", "--server_mode", "--nworkers", "1", "--port", str(port)]
    with (
        CampaignDirectory(emt_campaign.directory).open_launchpad() as launchpad,
        subprocess.Popen(command, cwd=emt_campaign.directory) as gui,
    ):
        try:
            wait_until(lambda: is_listening(port))
            pages = {
                page: browser.open(f"http://127.0.0.1:{port}/{page}").read()
                for page in (*PAGES, "reports/fireworks/days/3/fig.png")
            }
        finally:
            gui.terminate()
    assert b"round 3 ML" in pages[""]
    assert b"Ni2 search 1" in pages["wf/1/json"]
    assert b"structures_tried" in pages["fw/1/details"]
    assert launchpad.password.encode() not in b"".join(pages.values())
