"""The settings of a campaign, as frozen and strictly validated models."""

import json
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from bno_workflows.composition.formula import (
    MAX_ATOM_COUNT,
    get_atomic_number,
    reduce_formula,
    validate_elements,
)
from bno_workflows.composition.space import enumerate_allowed_formulas, enumerate_grid_formulas
from bno_workflows.errors import BnoError

Fraction = Annotated[float, Field(ge=0, le=1)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z][\w.]*$")]
TagValue = bool | int | float | Annotated[str, Field(pattern=r"^[^\n;=]*$")] | list[float] | None
VaspStep = Literal[
    "all",
    "search",
    "relax",
    "reference",
    "static",
    "elastic",
    "phonon",
    "atom",
    "bands",
    "mbj",
    "band_top",
]
# These may change during a campaign, since they affect no result.
MUTABLE_SETTINGS = {"max_core_hours", "report", "fireworks"}
MAX_GRID_STEP_COUNT = 50
PARALLEL_TAGS = ("NCORE", "NPAR", "KPAR", "NSIM", "LPLANE", "LSCALAPACK")
_CALCULATOR_TYPES = ("potential", "gpaw", "vasp", "ase")
_CALCULATOR_SECTIONS = (("calculator",), ("search", "calculator"), ("verify", "calculator"))
_RESERVED_TAGS = {
    "PSTRESS": "properties are at zero pressure, and searches at search.pressure_gpa",
    "ENCUT": "all energies need one cutoff, so use cutoff_ev",
    **dict.fromkeys(PARALLEL_TAGS, "it depends on the machine, so use vasp_parallel in the worker"),
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class GpawSettings(_Section):
    cutoff_ev: float = Field(default=800.0, ge=300, le=3000)
    k_spacing_per_a: float = Field(default=0.5, ge=0.05, le=5)


class VaspSettings(_Section):
    cutoff_ev: float = Field(default=520.0, ge=200, le=3000)
    k_spacing_per_a: float = Field(default=0.12566, ge=0.05, le=5)
    potcar_set: Literal["PBE", "PBE_52", "PBE_54", "PBE_64"] = "PBE_54"
    potcars: dict[str, Identifier] = {}
    incar: dict[VaspStep, dict[Identifier, TagValue]] = {}

    @field_validator("incar")
    @classmethod
    def _validate_tags(cls, incar: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        normalized = {}
        for step, tags in incar.items():
            normalized[step] = {tag.upper(): value for tag, value in tags.items()}
            if reserved_tags := normalized[step].keys() & _RESERVED_TAGS:
                tag = min(reserved_tags)
                raise ValueError(f"{tag} cannot be set here: {_RESERVED_TAGS[tag]}")
        return normalized


class UspexSettings(_Section):
    version: Literal[10, 25] = 10
    k_resolutions: tuple[Annotated[float, Field(ge=0.03, le=1)], ...] = Field(
        default=(0.14, 0.11, 0.08, 0.06), min_length=4, max_length=4
    )
    input: dict[Identifier, int | float] = {}


class CalculatorSettings(_Section):
    """The bundled potential, another potential file, GPAW, VASP, or any ASE calculator."""

    potential: Path | None = None
    gpaw: GpawSettings | None = None
    vasp: VaspSettings | None = None
    ase: Annotated[str, Field(pattern=r"^[\w.]+[.:]\w+$")] | None = None
    arguments: dict[str, Any] = {}
    atom_energies_ev: dict[str, float] | Literal["calculate"] | None = None

    @property
    def is_dft(self) -> bool:
        return bool(self.gpaw or self.vasp)

    @model_validator(mode="after")
    def _validate_type(self) -> Self:
        types = [name for name in _CALCULATOR_TYPES if getattr(self, name) is not None]
        if len(types) > 1:
            raise ValueError(f"set only one of {' and '.join(types)}")
        if not self.ase and (self.arguments or self.atom_energies_ev):
            raise ValueError("`arguments` and `atom_energies_ev` require `ase`")
        return self


class SpaceSettings(_Section):
    elements: tuple[str, ...] = Field(default=("B", "N", "O"), min_length=2, max_length=4)
    min_atoms: int = Field(default=9, ge=2)
    max_atoms: int = Field(default=19, ge=2, le=48)
    even_electrons: bool = True
    grid_atoms: int = Field(default=12, ge=2, le=MAX_ATOM_COUNT)
    grid_step: int = Field(default=2, ge=1)
    exclude: tuple[str, ...] = Field(default=(), max_length=10_000)

    @field_validator("elements")
    @classmethod
    def _sort_elements(cls, elements: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(elements)) < len(elements):
            raise ValueError(f"{', '.join(elements)} contains a duplicate")
        return tuple(sorted(elements, key=get_atomic_number))

    @model_validator(mode="after")
    def _validate_grid(self) -> Self:
        if self.min_atoms > self.max_atoms:
            raise ValueError(f"min_atoms ({self.min_atoms}) exceeds max_atoms ({self.max_atoms})")
        if self.grid_atoms % self.grid_step:
            raise ValueError(
                f"grid_step ({self.grid_step}) must divide grid_atoms ({self.grid_atoms})"
            )
        if self.grid_atoms > MAX_GRID_STEP_COUNT * self.grid_step:
            raise ValueError(
                f"grid_atoms / grid_step ({self.grid_atoms} / {self.grid_step}) "
                f"exceeds {MAX_GRID_STEP_COUNT}"
            )
        for formula in self.exclude:
            validate_elements(formula, self.elements)
        if not self.get_initial_formulas():
            raise ValueError("`exclude` and `even_electrons` remove every formula of the grid")
        return self

    def get_initial_formulas(self) -> list[str]:
        formulas = enumerate_grid_formulas(
            self.elements, self.grid_atoms, self.grid_step, self.even_electrons
        )
        return self._remove_excluded(formulas)

    def get_allowed_formulas(self) -> list[str]:
        formulas = enumerate_allowed_formulas(
            self.elements, self.min_atoms, self.max_atoms, self.even_electrons
        )
        return self._remove_excluded(formulas)

    def _remove_excluded(self, formulas: list[str]) -> list[str]:
        if not self.exclude:
            return formulas
        excluded = set(map(reduce_formula, self.exclude))
        return [formula for formula in formulas if reduce_formula(formula) not in excluded]


class SearchSettings(_Section):
    calculator: CalculatorSettings | None = None
    uspex: UspexSettings | None = None
    seeds: tuple[Path, ...] = ()
    pressure_gpa: float = Field(default=15.0, ge=0, le=500)
    repeats: int = Field(default=2, ge=1, le=20)
    structures: int = Field(default=168, ge=1, le=100_000)
    population: int = Field(default=28, ge=1, le=500)
    heredity: Fraction = 0.2
    mutation: Fraction = 0.2
    random: Fraction = 0.6
    net_share: Fraction = 0.75
    adapt: bool = True
    objective: Literal["enthalpy", "hardness"] = "enthalpy"
    sample: Literal["promising", "lowest"] = "promising"
    variable_structures: int = Field(default=0, ge=0, le=100_000)

    @property
    def variable_budget(self) -> int:
        return self.variable_structures or 10 * self.structures

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        total = self.heredity + self.mutation + self.random
        if abs(total - 1) > 1e-6:
            raise ValueError(f"heredity, mutation and random must add up to 1, not {total:.7g}")
        if self.uspex and self.objective != "enthalpy":
            raise ValueError(f"objective `{self.objective}` is not available with `uspex`")
        if self.calculator and self.calculator.gpaw:
            raise ValueError("calculator `gpaw` is too slow to search with")
        if self.calculator and bool(self.calculator.vasp) != bool(self.uspex):
            raise ValueError("calculator must be `vasp` with `uspex`, and not `vasp` without it")
        return self


class PropertySettings(_Section):
    phonons: Literal["stable", "finalists", "none"] = "stable"
    phonon_cell_a: float = Field(default=8.0, ge=2, le=20)


class DiscoverySettings(_Section):
    min_hardness_gpa: float = 40.0
    min_cohesive_energy_ev: float = 6.75
    max_formation_energy_ev: float | None = None
    max_energy_error_ev: float = Field(default=0.025, gt=0)
    known_phases: tuple[Path, ...] = ()


class VerifySettings(_Section):
    calculator: CalculatorSettings | None = None
    depth: Literal["none", "cheap", "full"] = "none"
    phonons: bool = False
    most: int = Field(default=20, ge=1)

    @property
    def steps(self) -> list[str]:
        steps = ["check"]
        if self.depth == "full":
            steps += ["relax", "electronic", "elastic"]
        if self.phonons:
            steps.append("phonon")
        return steps

    @model_validator(mode="after")
    def _validate_depth(self) -> Self:
        if self.phonons and self.depth != "full":
            raise ValueError(f"`phonons` requires depth `full`, not `{self.depth}`")
        return self


class LearningSettings(_Section):
    model: Literal["gaussian-process", "forests"] = "gaussian-process"
    trees: int = Field(default=100, ge=2, le=5000)
    max_depth: int = Field(default=6, ge=1)
    folds: int = Field(default=10, ge=2, le=50)
    per_round: int = Field(default=24, ge=1, le=10_000)
    max_rounds: int = Field(default=6, ge=1)
    patience: int = Field(default=2, ge=1)


FireworkStep = Literal[
    "all",
    "search",
    "relax",
    "elastic",
    "phonon",
    "record",
    "learn",
    "score",
    "check",
    "electronic",
    "choose",
    "label",
]


class FireworkSettings(_Section):
    """How the Fireworks of one step are scheduled. None keeps the step's default."""

    priority: int | None = None
    category: Annotated[str, Field(min_length=1)] | None = None
    tags: tuple[str, ...] = ()
    queueadapter: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str | int] = {}


class Settings(_Section):
    """The settings of a campaign. Instances are immutable: `updated` returns a changed copy.

    docs/settings.md describes every key.

    Attributes
    ----------
    name, seed
        The campaign's name in the database, and its random seed.
    calculator, space, search, properties, discovery, learning, verify
        The sections that determine results. They cannot change during a campaign.
    max_core_hours, report, fireworks
        The budget, the report after each round, and the scheduling of each step. They can.
    """

    name: str = Field(default="default", min_length=1, max_length=100)
    seed: int = Field(default=0, ge=0, lt=2**63)
    calculator: CalculatorSettings = CalculatorSettings()
    space: SpaceSettings = SpaceSettings()
    search: SearchSettings = SearchSettings()
    properties: PropertySettings = PropertySettings()
    discovery: DiscoverySettings = DiscoverySettings()
    learning: LearningSettings = LearningSettings()
    verify: VerifySettings = VerifySettings()
    max_core_hours: float | None = Field(default=None, gt=0)
    report: bool = True
    fireworks: dict[FireworkStep, FireworkSettings] = {}

    @property
    def search_calculator(self) -> CalculatorSettings:
        if self.search.calculator:
            return self.search.calculator
        if self.search.uspex:
            return CalculatorSettings(vasp=self.calculator.vasp or VaspSettings())
        return CalculatorSettings() if self.calculator.is_dft else self.calculator

    @property
    def verify_calculator(self) -> CalculatorSettings:
        default = (
            self.calculator if self.calculator.vasp else CalculatorSettings(gpaw=GpawSettings())
        )
        return self.verify.calculator or default

    @property
    def calculators(self) -> list[CalculatorSettings]:
        """Every calculator that the campaign runs."""
        calculators = [self.search_calculator, self.calculator]
        if self.verify.depth != "none":
            calculators.append(self.verify_calculator)
        return calculators

    def updated(self, changes: dict[str, Any], source: str = "Settings") -> Settings:
        """Return a validated copy with `changes` applied.

        Parameters
        ----------
        changes
            Nested values, which are merged into these settings key by key. `fireworks` is
            replaced as a whole, and so is a `calculator` section that selects another calculator.
        source
            The origin of `changes`, for error messages.

        Returns
        -------
        Settings

        Raises
        ------
        BnoError
            If a key is unknown or a value is invalid.
        """
        merged = _merge_changes(self.model_dump(mode="json"), changes, ())
        try:
            return Settings.model_validate_json(json.dumps(merged, default=str, skipkeys=True))
        except ValidationError as error:
            raise BnoError(f"{source}: {'; '.join(map(_format_error, error.errors()))}.") from error

    def list_differences(self, other: Settings) -> list[str]:
        """Describe each setting that affects results and has another value in `other`."""
        old = self.model_dump(mode="json", exclude=MUTABLE_SETTINGS)
        new = other.model_dump(mode="json", exclude=MUTABLE_SETTINGS)
        return list(_iter_differences(old, new, ""))


def _merge_changes(base: Any, changes: Any, keys: tuple[str, ...]) -> Any:
    """Merge `changes` into `base`, which is the value at the path `keys` of the settings."""
    if not (isinstance(base, dict) and isinstance(changes, dict)) or keys == ("fireworks",):
        return changes
    if keys in _CALCULATOR_SECTIONS and _selects_other_calculator(base, changes):
        return changes
    return base | {
        key: _merge_changes(base.get(key), value, (*keys, key)) for key, value in changes.items()
    }


def _selects_other_calculator(base: dict[str, Any], changes: dict[str, Any]) -> bool:
    # The arguments and atom energies of one ASE calculator do not apply to another.
    if changes.get("ase") not in (None, base["ase"]):
        return True
    return any(changes.get(key) is not None and base[key] is None for key in _CALCULATOR_TYPES)


def _iter_differences(old: Any, new: Any, name: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _iter_differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield f"{name} was {old}, is now {new}"


def _format_error(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return f"unknown key {key}"
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "model_type" and error["loc"] in _CALCULATOR_SECTIONS:
        message = (
            "choose `gpaw` or `vasp` in a settings file, or a mapping: {gpaw: {}}, {vasp: {}}, "
            "{potential: FILE}, or {ase: MODULE.CLASS} for any other program"
        )
    # A rejected mapping or list could be long, or contain the credentials of a calculator.
    if error["type"] != "value_error" and not isinstance(error["input"], dict | list):
        message += f" (got {reprlib.repr(error['input'])})"
    return f"{key}: {message}"
