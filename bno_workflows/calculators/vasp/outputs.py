"""Read VASP's output files. Unconverged or incomplete output raises an error."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.units import GPa
from monty.io import zopen
from monty.os.path import zpath
from pymatgen.core import Element
from pymatgen.io.vasp import Chgcar, Vasprun

from bno_workflows.calculators.base import Evaluation
from bno_workflows.errors import BnoError, NotConvergedError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.validation import convert_structure

GPA_PER_KBAR = 0.1
VOIGT_ORDER = [0, 1, 2, 4, 5, 3]  # VASP's is xx yy zz xy yz zx
THZ_PER_SQRT_EIGENVALUE = 15.633302  # from eV/Å² and atomic mass units
FREQUENCY_TOLERANCE = 0.1  # a wrong unit is a factor of 15; a POTCAR's mass may differ a little


class VaspRun:
    """A complete vasprun.xml whose last SCF loop has converged."""

    def __init__(self, path: Path, *, projections: bool = False) -> None:
        self.path = Path(zpath(path))
        try:
            with warnings.catch_warnings(action="ignore"):
                self.xml = Vasprun(
                    self.path,
                    parse_dos=projections,
                    parse_projected_eigen=projections,
                    parse_potcar_file=False,
                )
        except Exception as error:  # pymatgen's parser raises many types
            raise BnoError(f"{self.path} is missing or truncated ({error}).") from error
        if self.xml.parameters.get("IBRION") in (7, 8) or self.xml.incar.get("LEPSILON"):
            self._remove_response_iterations()
        self.converged_steps = [
            step
            for step in self.xml.ionic_steps
            if len(step["electronic_steps"]) < self.xml.parameters["NELM"]
        ]
        if not self.xml.converged_electronic:
            raise NotConvergedError(f"The SCF loop of {self.path} did not converge.")

    def _remove_response_iterations(self) -> None:
        """Keep only the SCF loop, after which VASP lists all linear-response iterations."""
        for step in self.xml.ionic_steps:
            iterations = step["electronic_steps"]
            # Only the first and last SCF iterations list the components of the energy.
            indices = [index for index, energies in enumerate(iterations) if "alphaZ" in energies]
            if len(indices) > 1:
                del iterations[indices[1] + 1 :]

    @property
    def crystal(self) -> Crystal:
        return convert_structure(self.xml.final_structure)

    @property
    def energy_ev(self) -> float:
        return float(self.xml.final_energy)

    def iter_evaluations(self) -> Iterator[tuple[Crystal, Evaluation]]:
        """Yield each converged ionic step, with its energy extrapolated to zero smearing."""
        for step in self.converged_steps:
            # VASP 5 mislabels an ionic step's energies, so the last SCF iteration is read.
            energy_ev = step["electronic_steps"][-1]["e_0_energy"]
            stress = -GPA_PER_KBAR * GPa * np.array([step["stress"]])
            evaluation = Evaluation(np.array([energy_ev]), np.array([step["forces"]]), stress)
            yield convert_structure(step["structure"]), evaluation

    def check_all_steps_converged(self) -> None:
        """Check every SCF and linear-response loop. Only OUTCAR separates the latter."""
        outcar = self.path.with_name("OUTCAR")
        indices = re.findall(r"--- Iteration.*\( *(\d+)\)", _read_text(outcar))
        max_iterations = self.xml.parameters["NELM"]
        if (
            len(self.converged_steps) < len(self.xml.ionic_steps)
            or max(map(int, indices), default=0) >= max_iterations
        ):
            raise NotConvergedError(
                f"An SCF or linear-response loop in {outcar} did not converge within "
                f"NELM = {max_iterations} iterations."
            )

    def get_validated_level(self) -> str:
        """Return the level of an imported run, or raise if its energies are not usable."""
        with warnings.catch_warnings(action="ignore"):
            functional = self.xml.run_type
        if str(self.xml.incar.get("METAGGA", "")).upper().endswith("MBJ"):
            raise BnoError(f"{self.path} uses mBJ, which gives no total energy.")
        if self.xml.parameters.get("ICHARG", 0) >= 10:
            raise BnoError(f"The density of {self.path} was fixed (ICHARG >= 10).")
        return f"vasp:{functional}-{self.xml.parameters['ENMAX']:g}"

    def get_band_edges_ev(self) -> tuple[float, float]:
        """Return the highest occupied energy and the band gap, which is zero in a metal."""
        assert self.xml.eigenvalues is not None
        spins = [values[..., 0] for values in self.xml.eigenvalues.values()]
        states_ev = np.sort(np.concatenate(spins * (2 // len(spins)), 1), 1)
        electron_count = round(self.xml.parameters["NELECT"])
        top_ev = float(states_ev[:, electron_count - 1].max())
        return top_ev, max(0.0, float(states_ev[:, electron_count].min()) - top_ev)

    def get_states(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return energies (k, bands), k-point weights and projections (k, bands, atoms, spd)."""
        assert self.xml.eigenvalues is not None and self.xml.projected_eigenvalues is not None
        energies_ev = np.concatenate([values[..., 0] for values in self.xml.eigenvalues.values()])
        orbitals = np.concatenate(list(self.xml.projected_eigenvalues.values()))
        weights = np.add.reduceat(orbitals[..., :9], [0, 1, 4], axis=-1)
        k_weights = np.tile(self.xml.actual_kpoints_weights, len(self.xml.eigenvalues))
        return energies_ev, k_weights / k_weights.sum(), weights


def read_elastic_tensor_gpa(outcar: Path) -> np.ndarray:
    """Return the relaxed-ion tensor in Voigt order."""
    table = _read_text(outcar).rpartition("TOTAL ELASTIC MODULI (kBar)")
    # Wide numbers have no separator, so they are matched by their four decimals.
    rows = [re.findall(r"-?\d+\.\d{4}", row) for row in table[2].splitlines()[3:9]]
    if not table[1] or [len(row) for row in rows] != [6] * 6:
        raise NotConvergedError(f"{outcar} has no complete elastic tensor.")
    tensor_gpa = GPA_PER_KBAR * np.array(rows, float)[np.ix_(VOIGT_ORDER, VOIGT_ORDER)]
    return (tensor_gpa + tensor_gpa.T) / 2


def read_force_constants(vasprun: Path) -> np.ndarray:
    """Read with phonopy: pymatgen returns the mass-weighted Hessian, in either of two units."""
    from phonopy.interface.vasp import parse_force_constants  # slow to load

    try:
        return parse_force_constants(zpath(vasprun))[0]
    except RuntimeError as error:
        raise NotConvergedError(f"{vasprun} has no complete Hessian.") from error


def validate_frequencies(constants: np.ndarray, symbols: list[str], outcar: Path) -> None:
    """Check the Hessian's unit, which varies between VASP releases, against OUTCAR."""
    masses = np.repeat([float(Element(symbol).atomic_mass) for symbol in symbols], 3)
    hessian = constants.transpose(0, 2, 1, 3).reshape(len(masses), -1)
    max_eigenvalue = np.abs(np.linalg.eigvalsh(hessian / np.sqrt(np.outer(masses, masses)))).max()
    hessian_thz = THZ_PER_SQRT_EIGENVALUE * np.sqrt(max_eigenvalue)
    frequencies = re.findall(r"^ *\d+ f(?:/i)? *= *(\S+) THz", _read_text(outcar), re.MULTILINE)
    outcar_thz = max(map(float, frequencies), default=0.0)
    if abs(hessian_thz - outcar_thz) > FREQUENCY_TOLERANCE * max(outcar_thz, 1):
        raise BnoError(
            f"The Hessian gives {hessian_thz:.2f} THz as the highest frequency, and {outcar} "
            f"{outcar_thz:.2f} THz."
        )


def read_partial_density(parchg: Path) -> np.ndarray:
    return np.array(Chgcar.from_file(zpath(parchg)).data["total"])


def _read_text(path: Path) -> str:
    with zopen(zpath(path), mode="rt", encoding="utf-8", errors="replace") as file:
        return str(file.read())
