"""The result of one structure. Field names carry units, and energies are per atom."""

from typing import Any

from bno_workflows.schemas.base import Record, StructureDict

# A verification job recognizes its sample within these tolerances.
SAME_ENERGY_EV = 1e-4
SAME_DENSITY_PER_A3 = 2e-4
LATTICE_FIELDS = (
    "lattice_a_a",
    "lattice_b_a",
    "lattice_c_a",
    "lattice_alpha_deg",
    "lattice_beta_deg",
    "lattice_gamma_deg",
)
ELASTIC_FIELDS = {f"c{i + 1}{j + 1}_gpa": (i, j) for i in range(6) for j in range(i, 6)}


class PhononDos(Record):
    frequencies_thz: list[float]
    states_per_thz_atom: list[float]


class Result(Record):
    """A structure at zero pressure and its properties. Missing values are None."""

    formula: str
    reduced_formula: str
    level: str
    pressure_gpa: float = 0.0
    discovery: bool = False
    finalist: bool = False  # passes both thresholds, regardless of reliability
    reasons: list[str] = []  # the discovery criteria that it fails
    known_phase: str | None = None

    search_level: str | None = None
    search_pressure_gpa: float | None = None
    search_enthalpy_ev: float | None = None

    converged: bool = False
    space_group: str | None = None
    space_group_number: int | None = None
    dimensionality: int | None = None
    density_per_a3: float | None = None
    energy_ev: float | None = None
    cohesive_energy_ev: float | None = None
    formation_energy_ev: float | None = None
    energy_above_hull_ev: float | None = None
    extrapolation: float | None = None
    energy_error_ev: float | None = None

    elastically_stable: bool | None = None
    bulk_modulus_gpa: float | None = None
    shear_modulus_gpa: float | None = None
    youngs_modulus_gpa: float | None = None
    poisson_ratio: float | None = None
    universal_anisotropy: float | None = None
    fracture_toughness_mpa_sqrt_m: float | None = None
    hardness_gpa: float | None = None
    elastic_tensor_gpa: list[list[float]] | None = None

    dynamically_stable: bool | None = None
    lowest_frequency_thz: float | None = None
    phonon_dos: PhononDos | None = None

    structure: StructureDict | None = None

    # `standardize_result` sets the following fields. They are None in workflow step outputs.
    density_g_per_cm3: float | None = None
    atom_count: int | None = None
    volume_a3: float | None = None
    lattice_a_a: float | None = None
    lattice_b_a: float | None = None
    lattice_c_a: float | None = None
    lattice_alpha_deg: float | None = None
    lattice_beta_deg: float | None = None
    lattice_gamma_deg: float | None = None
    c11_gpa: float | None = None
    c12_gpa: float | None = None
    c13_gpa: float | None = None
    c14_gpa: float | None = None
    c15_gpa: float | None = None
    c16_gpa: float | None = None
    c22_gpa: float | None = None
    c23_gpa: float | None = None
    c24_gpa: float | None = None
    c25_gpa: float | None = None
    c26_gpa: float | None = None
    c33_gpa: float | None = None
    c34_gpa: float | None = None
    c35_gpa: float | None = None
    c36_gpa: float | None = None
    c44_gpa: float | None = None
    c45_gpa: float | None = None
    c46_gpa: float | None = None
    c55_gpa: float | None = None
    c56_gpa: float | None = None
    c66_gpa: float | None = None

    @property
    def can_train(self) -> bool:
        return bool(self.elastically_stable and self.cohesive_energy_ev and self.density_per_a3)

    def to_pymatgen(self) -> Any:
        """Return the pymatgen Structure, or None."""
        from pymatgen.core import Structure  # slow to load

        return self.structure and Structure.from_dict(self.structure)
