"""The `bno` command. Commands are thin, and load the science only when they run."""

import gc
import logging
import signal
import sys

from bno_workflows.errors import BnoError


def main() -> None:
    """Run the command line. An error that the user can fix gets a message, not a traceback."""
    for signal_number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # `nohup` ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)
    gc.set_threshold(50_000)  # else collection takes a fifth of a short command
    log = logging.getLogger("bno_workflows")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        # Imported here, so that Ctrl-C during the import is handled too.
        from bno_workflows.cli.application import app
        from bno_workflows.utils.resources import limit_thread_count

        limit_thread_count()
        app()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BnoError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        message = f"{error.strerror}: {error.filename}" if error.filename else error
        sys.exit(f"Error: {message}")
