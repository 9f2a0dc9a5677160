"""The paper's VASP settings. Nothing is inherited from atomate2's defaults, which are PBEsol's."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pymatgen.core import SETTINGS
from pymatgen.io.vasp import Incar, Potcar

from bno_workflows.config.identity import get_identity
from bno_workflows.config.settings import PARALLEL_TAGS, VaspSettings, VaspStep
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import SetupError
from bno_workflows.utils.hashing import compute_hash

Tags = dict[str, Any]

RELAXATION_STEPS = ("relax", "reference")
_COMMON_TAGS: Tags = {
    "GGA": "PE",
    "PREC": "Accurate",
    "EDIFF": 1e-6,
    "KGAMMA": True,
    "ALGO": "Normal",
    "NELM": 200,
    "ISMEAR": 0,
    "SIGMA": 0.05,
    "ISPIN": 1,
    "LASPH": True,
    "LREAL": False,
    "LWAVE": False,
    "LCHARG": False,
    "IBRION": -1,
    "NSW": 0,
    "ISIF": 2,
}
_RELAXATION_TAGS: Tags = {"IBRION": 2, "ISIF": 3, "NELMIN": 5}
_STEP_TAGS: dict[VaspStep, Tags] = {
    "search": _RELAXATION_TAGS | {"PREC": "Normal", "ALGO": "Fast", "NELM": 100, "KSPACING": None},
    "relax": _RELAXATION_TAGS | {"EDIFFG": -1e-3, "NSW": 200},
    "reference": _RELAXATION_TAGS | {"EDIFFG": -0.01, "NSW": 40},
    "static": {},
    # With NSW above 1, custodian mistakes the displacements for an unconverged relaxation.
    "elastic": {"IBRION": 6, "ISIF": 3, "NFREE": 2, "POTIM": 0.015, "NSW": 1},
    "phonon": {"IBRION": 8, "NSW": 1, "EDIFF": 1e-8},
    # In a cube, symmetry fills the p orbitals equally: the atom is spherical.
    "atom": {"ISPIN": 2, "SIGMA": 0.01, "KSPACING": 5.0},
    "bands": {"LORBIT": 11, "LWAVE": True},
    "mbj": {"METAGGA": "MBJ", "GGA": None, "LMIXTAU": True, "NELM": 400, "ISTART": 1},
    "band_top": {"LPARD": True, "NBMOD": -2, "ISTART": 1},
}
# The first stage relaxes a random cell's shape at fixed volume.
SEARCH_STAGES: Sequence[Tags] = (
    {"ISIF": 4, "EDIFF": 3e-3, "EDIFFG": 3e-2, "NSW": 60, "SIGMA": 0.1},
    {"EDIFF": 1e-3, "EDIFFG": 1e-2, "NSW": 60, "SIGMA": 0.1},
    {"EDIFF": 1e-4, "EDIFFG": 1e-3, "NSW": 60},
    {"EDIFF": 1e-5, "EDIFFG": 1e-4, "NSW": 40, "PREC": "Accurate"},
)
# VASP aborts if these are set in steps that change the k-point set or only read a WAVECAR.
_UNSUPPORTED_PARALLEL_TAGS: dict[VaspStep, set[str]] = {
    "elastic": {"NCORE", "NPAR"},
    "phonon": {"NCORE", "NPAR"},
    "band_top": {"KPAR"},
}


def get_level(settings: VaspSettings) -> str:
    name = f"vasp:pbe-{settings.cutoff_ev:g}-{settings.k_spacing_per_a:g}"
    identity = get_identity(settings, exclude={"cutoff_ev", "k_spacing_per_a"})
    return f"{name}-{compute_hash(identity)[:8]}" if identity else name


def build_incar_tags(settings: VaspSettings, step: VaspStep, incar_overrides: Tags) -> Tags:
    """Merge the tags. The user's `all` overrides the common tags, but not those of the step."""
    basis = {"ENCUT": settings.cutoff_ev, "KSPACING": settings.k_spacing_per_a}
    tags = _COMMON_TAGS | basis | settings.incar.get("all", {}) | _STEP_TAGS[step] | incar_overrides
    tags |= settings.incar.get(step, {})
    return {tag: value for tag, value in tags.items() if value is not None}


def get_parallel_tags(environment: WorkerEnvironment, step: VaspStep) -> Tags:
    tags = Incar.from_str((environment.vasp_parallel or "").replace(";", "\n"))
    if invalid := sorted(set(tags) - set(PARALLEL_TAGS)):
        raise SetupError(
            f"vasp_parallel sets {invalid[0]}; it may set only {', '.join(PARALLEL_TAGS)}."
        )
    return {
        tag: value
        for tag, value in tags.items()
        if tag not in _UNSUPPORTED_PARALLEL_TAGS.get(step, ())
    }


def get_potcar_symbols(settings: VaspSettings, elements: Sequence[str]) -> dict[str, str]:
    return {element: settings.potcars.get(element, element) for element in elements}


@contextmanager
def use_potcar_directory(environment: WorkerEnvironment) -> Iterator[None]:
    """Temporarily set pymatgen's global setting, the only way to pass it `potcar_dir`."""
    original = SETTINGS.copy()
    if environment.potcar_dir:
        SETTINGS["PMG_VASP_PSP_DIR"] = environment.potcar_dir
    try:
        yield
    finally:
        SETTINGS.pop("PMG_VASP_PSP_DIR", None)
        SETTINGS.update(original)


def load_potcars(
    settings: VaspSettings, environment: WorkerEnvironment, elements: Sequence[str]
) -> Potcar:
    symbols = get_potcar_symbols(settings, elements)
    try:
        with use_potcar_directory(environment), warnings.catch_warnings(action="ignore"):
            potcars = Potcar(list(symbols.values()), functional=settings.potcar_set)
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(
            f"There is no {settings.potcar_set} POTCAR for {', '.join(symbols.values())} "
            f"({' '.join(str(error).split())}). Set potcar_dir under `env` in my_fworker.yaml to a "
            "directory in pymatgen's layout."
        ) from error
    for element, potcar in zip(elements, potcars, strict=True):
        if (potcar.element, potcar.functional) != (element, "PBE"):
            raise SetupError(f"The POTCAR {symbols[element]} is not a PBE POTCAR for {element}.")
    return potcars
