"""Records of labeling and of validating a potential."""

from bno_workflows.schemas.base import Record, StructureDict


class SelectedStructures(Record):
    """Structures selected for labeling."""

    structures: list[StructureDict]


class Label(Record):
    """A training structure with its total energy, forces and stress."""

    structure: StructureDict
    energy_ev_per_cell: float
    forces_ev_per_a: list[list[float]]
    stress_ev_per_a3: list[list[float]]
    atom_energies_ev: dict[str, float] = {}


class FrameErrors(Record):
    """Prediction minus label. Force and stress errors are mean absolute component errors."""

    formula: str
    energy_ev: float  # per atom
    force_ev_per_a: float
    stress_gpa: float
    extrapolation: float
    estimate_ev: float | None  # the potential's estimate of its energy error
