"""Read one JSON request and write the JSON response, which is null if GPAW did not converge."""

import json
import sys
from contextlib import redirect_stdout, suppress

import gpaw

request = json.load(sys.stdin)
series = request.pop("series")
if not gpaw.__version__.startswith(f"{series}."):
    sys.exit(f"GPAW {series} is required, found {gpaw.__version__}")

from .calculations import run_request  # noqa: E402  # fails to import with other GPAW versions

response = None
with suppress(gpaw.KohnShamConvergenceError), redirect_stdout(sys.stderr):
    response = run_request(request)
json.dump(response, sys.stdout)
