"""Create calculators from settings."""

import os
import pkgutil
from functools import lru_cache
from typing import Any
from uuid import uuid4

from bno_workflows import data
from bno_workflows.calculators.ase_adapter import ExternalCalculator
from bno_workflows.calculators.base import Calculator
from bno_workflows.calculators.gpaw import GpawCalculator
from bno_workflows.config.identity import get_identity
from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import BnoError
from bno_workflows.utils.hashing import compute_hash


def create_calculator(
    settings: CalculatorSettings, environment: WorkerEnvironment | None = None
) -> Calculator:
    """Return a cached calculator, so that a worker loads a potential only once."""
    potential_mtime_ns = settings.potential and settings.potential.stat().st_mtime_ns
    if settings.vasp or settings.ase:
        environment = environment or WorkerEnvironment.from_worker()
    else:
        environment = None  # unused, so it must not split the cache
    return _create_cached_calculator(settings.model_dump_json(), environment, potential_mtime_ns)


def resolve_bundled_potential(
    settings: CalculatorSettings, level: str | None
) -> CalculatorSettings:
    """Select the bundled potential of an earlier release if `level` names one."""
    path = data.EARLIER_POTENTIALS.get(level or "")
    if path and settings == CalculatorSettings():
        return CalculatorSettings(potential=path)
    return settings


@lru_cache(maxsize=16)
def _create_cached_calculator(
    settings_json: str, environment: WorkerEnvironment | None, _potential_mtime_ns: int | None
) -> Calculator:
    settings = CalculatorSettings.model_validate_json(settings_json)
    if settings.gpaw:
        return GpawCalculator(settings.gpaw)
    if settings.vasp:
        from bno_workflows.calculators.vasp.calculator import VaspCalculator  # loads pymatgen

        return VaspCalculator(settings.vasp, environment)
    if settings.ase is None:
        from bno_workflows.calculators.mlip import MlipCalculator  # loads JAX

        return MlipCalculator(settings.potential)
    assert environment
    return _create_external_calculator(settings, environment)


def _create_external_calculator(
    settings: CalculatorSettings, environment: WorkerEnvironment
) -> ExternalCalculator:
    assert settings.ase
    try:
        ase_calculator = pkgutil.resolve_name(settings.ase)(**_resolve_paths(settings.arguments))
    except Exception as error:  # raised by the user's code
        raise BnoError(f"Cannot make the ASE calculator {settings.ase}: {error!r}") from error
    name = settings.ase.replace(":", ".").rsplit(".", 1)[-1]
    level = f"ase:{name}:{compute_hash(get_identity(settings))[:8]}"
    run_directory = None
    if str(getattr(ase_calculator, "directory", None)) == ".":  # ASE's default
        run_directory = environment.work_directory / "ase" / f"{name}-{uuid4().hex[:12]}"
    return ExternalCalculator(
        ase_calculator, settings.atom_energies_ev, level, run_directory=run_directory
    )


def _resolve_paths(value: Any, key: str = "") -> Any:
    """Make existing relative paths absolute, because the program runs in another directory."""
    if isinstance(value, dict):
        return {name: _resolve_paths(item, name) for name, item in value.items()}
    if not (isinstance(value, str) and os.path.exists(value)):
        return value
    # A bare string such as "PBE" may equal a file name by coincidence.
    if "/" in value or key.lower().endswith(("dir", "directory", "path")):
        return os.path.join(os.getcwd(), value)
    return value
