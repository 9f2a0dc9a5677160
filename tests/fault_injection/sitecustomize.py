"""Kill a process during `submit_round`, if this directory is on its PYTHONPATH.

A file `2-5` in FAULT_TRIGGER_DIRECTORY triggers one SIGKILL, after write 5 of round 2.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from pymongo import monitoring


class KillAfterWriteListener(monitoring.CommandListener):
    submit_frame = None
    write_count = 0

    def succeeded(self, event):
        frame = sys._getframe()
        while frame and frame.f_code.co_name != "submit_round":
            frame = frame.f_back
        if not frame or event.command_name not in ("insert", "update", "findAndModify"):
            return
        if frame is not self.submit_frame:
            self.submit_frame = frame
            self.write_count = 0
        self.write_count += 1
        trigger_name = f"{frame.f_locals['number']}-{self.write_count}"
        with suppress(FileNotFoundError):
            Path(os.environ["FAULT_TRIGGER_DIRECTORY"], trigger_name).unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def started(self, event):
        pass

    failed = started


monitoring.register(KillAfterWriteListener())
