"""Rebuilding the report after each round, in a background process."""

import subprocess
import sys
from typing import Self

from bno_workflows.campaign.session import Campaign
from bno_workflows.schemas.status import CampaignStatus
from bno_workflows.utils.process_watchdog import wrap_with_watchdog


class ReportUpdater:
    def __init__(self, campaign: Campaign) -> None:
        self._directory = campaign.directory
        self._is_enabled = campaign.store.settings.report
        self._reported_round_count = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()

    def update_report(self, status: CampaignStatus) -> None:
        round_count = sum(round_status.scores is not None for round_status in status.rounds)
        is_busy = self._process is not None and self._process.poll() is None
        # The final report is written by the command itself.
        is_due = round_count > self._reported_round_count and not status.stop_reason
        if self._is_enabled and is_due and not is_busy:
            self._reported_round_count = round_count
            command = [sys.executable, "-P", "-m", "bno_workflows", "report", "--dir"]
            with (self._directory.runtime / "report.log").open("w") as log:
                self._process = subprocess.Popen(
                    wrap_with_watchdog([*command, self._directory.path]), stdout=log, stderr=log
                )
