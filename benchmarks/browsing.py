"""Time the pages, `bno results` and the report for a campaign with many compositions.

    python benchmarks/browsing.py FINISHED_CAMPAIGN DIRECTORY [COMPOSITIONS]

The samples of the finished campaign are copied under other formulas, two per composition, so that
document sizes and the fraction of finalists are realistic.
"""

import random
import subprocess
import sys
import time
from itertools import cycle

import bno_workflows as bno
from bno_workflows.campaign.session import open_campaign
from bno_workflows.composition.formula import reduce_formula
from bno_workflows.gui.server import create_app
from bno_workflows.workflows.rounds import submit_round

ROUND_COUNT = 5
COMMANDS = "results", "results --where hardness_gpa>50 --top 20", "status", "report"


def populate_store(launchpad, store, samples, composition_count):
    formulas, sample_cycle = store.settings.space.get_allowed_formulas(), cycle(samples)
    formulas = random.Random(0).sample(formulas, composition_count)
    for round_number in range(1, ROUND_COUNT + 1):
        round_formulas = formulas[round_number - 1 :: ROUND_COUNT]
        submit_round(launchpad, store, round_number, round_formulas)
        for formula in round_formulas:
            reduced = reduce_formula(formula)
            for repeat in 1, 2:
                names = {"formula": formula, "reduced_formula": reduced, "repeat": repeat}
                store.save_sample(
                    next(sample_cycle).model_copy(update=names | {"round": round_number})
                )
    launchpad.db.bno_compositions.update_many({}, {"$set": {"state": "done"}})


def main(source, directory, composition_count=10_000):
    samples = bno.read_results(source, every_sample=True)
    settings = bno.Settings().updated({"space": {"max_atoms": 48, "even_electrons": False}})
    with open_campaign(directory, settings) as campaign:
        launchpad, store = campaign.launchpad, campaign.store
        if not store.get_rounds():
            populate_store(launchpad, store, samples, int(composition_count))
        formula = store.get_compositions(limit=1)[0].formula
        client = create_app(campaign, None).test_client()
        for page in (
            "",
            "campaign/",
            "campaign/progress",
            f"campaign/{formula}/",
            "campaign/failures",
        ):
            client.get(f"/{page}")
            started_s = time.perf_counter()
            assert client.get(f"/{page}").status_code == 200
            print(f"/{page}: {time.perf_counter() - started_s:.2f} s", flush=True)
        for command in COMMANDS:
            argv = [sys.executable, "-m", "bno_workflows", *command.split(), "--dir", directory]
            started_s = time.perf_counter()
            subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
            print(f"bno {command}: {time.perf_counter() - started_s:.2f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
