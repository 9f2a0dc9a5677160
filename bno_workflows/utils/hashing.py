"""The hash that identifies stored inputs."""

import hashlib
import json
from typing import Any


def compute_hash(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
