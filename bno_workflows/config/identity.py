"""The form of settings that is hashed into levels, run directories and campaign names."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

# Never change a value here: stored hashes depend on it. Add each new field with the value that
# gives the behavior of earlier releases. For a nested section, {} stands for its frozen defaults.
FROZEN_DEFAULTS: dict[str, dict[str, Any]] = {
    "GpawSettings": {"cutoff_ev": 800.0, "k_spacing_per_a": 0.5},
    "VaspSettings": {
        "cutoff_ev": 520.0,
        "k_spacing_per_a": 0.12566,
        "potcar_set": "PBE_54",
        "potcars": {},
        "incar": {},
    },
    "UspexSettings": {"version": 10, "k_resolutions": [0.14, 0.11, 0.08, 0.06], "input": {}},
    "CalculatorSettings": {
        "potential": None,
        "gpaw": None,
        "vasp": None,
        "ase": None,
        "arguments": {},
        "atom_energies_ev": None,
    },
    "SpaceSettings": {
        "elements": ["B", "N", "O"],
        "min_atoms": 9,
        "max_atoms": 19,
        "even_electrons": True,
        "grid_atoms": 12,
        "grid_step": 2,
        "exclude": [],
    },
    "SearchSettings": {
        "calculator": None,
        "uspex": None,
        "seeds": [],
        "pressure_gpa": 15.0,
        "repeats": 2,
        "structures": 168,
        "population": 28,
        "heredity": 0.2,
        "mutation": 0.2,
        "random": 0.6,
        "net_share": 0.75,
        "adapt": True,
        "objective": "enthalpy",
        "sample": "promising",
        "variable_structures": 0,
    },
    "PropertySettings": {"phonons": "stable", "phonon_cell_a": 8.0},
    "DiscoverySettings": {
        "min_hardness_gpa": 40.0,
        "min_cohesive_energy_ev": 6.75,
        "max_formation_energy_ev": None,
        "max_energy_error_ev": 0.025,
        "known_phases": [],
    },
    "VerifySettings": {"calculator": None, "depth": "none", "phonons": False, "most": 20},
    "LearningSettings": {
        "model": "gaussian-process",
        "trees": 100,
        "max_depth": 6,
        "folds": 10,
        "per_round": 24,
        "max_rounds": 6,
        "patience": 2,
    },
    "Settings": {
        "name": "default",
        "seed": 0,
        "calculator": {},
        "space": {},
        "search": {},
        "properties": {},
        "discovery": {},
        "learning": {},
        "verify": {},
        "max_core_hours": None,
        "report": True,
        "fireworks": {},
    },
}


def get_identity(model: BaseModel, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return the JSON-mode dump in field order, without values equal to the frozen defaults."""
    frozen_defaults = FROZEN_DEFAULTS[type(model).__name__]
    identity = {}
    for name, value in model.model_dump(mode="json", exclude=set(exclude)).items():
        section = getattr(model, name)
        if isinstance(section, BaseModel):
            value = get_identity(section)
        if name not in frozen_defaults or value != frozen_defaults[name]:
            identity[name] = value
    return identity
