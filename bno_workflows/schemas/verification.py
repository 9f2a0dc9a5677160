"""Records of a verification at a second level of theory."""

from bno_workflows.schemas.base import Record
from bno_workflows.schemas.results import Result


class SinglePointCheck(Record):
    """One evaluation at the verification level, at the sample's geometry."""

    converged: bool
    energy_ev: float | None = None
    cohesive_energy_ev: float | None = None
    largest_force_ev_per_a: float | None = None
    largest_stress_gpa: float | None = None
    gap_ev: float | None = None


class ElectronicDos(Record):
    energies_ev: list[float]  # relative to the valence band maximum
    states_per_ev_atom: list[float]
    projected_per_ev_atom: dict[str, list[float]]  # by element and orbital, as in "N p"


class BandTopOrbital(Record):
    site: int
    element: str
    orbital: str
    bonds: int
    share: float  # fraction of the projected weight


class ElectronicStructure(Record):
    pbe_gap_ev: float
    mbj_gap_ev: float | None  # None if it did not converge
    dos: ElectronicDos
    band_top: list[BandTopOrbital]
    band_top_density_per_a3: list[list[list[float]]] | None  # large, so stored only in the step


class Verification(Record):
    """A sample at the verification level. A single point has no `result` or `electronic`."""

    level: str
    check: SinglePointCheck
    result: Result | None = None
    electronic: ElectronicStructure | None = None
