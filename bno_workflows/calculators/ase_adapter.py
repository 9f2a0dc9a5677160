"""Any ASE calculator as a level of theory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii, ground_state_magnetic_moments

from bno_workflows.calculators.base import Calculator, Evaluation
from bno_workflows.composition.formula import format_formula
from bno_workflows.errors import BnoError
from bno_workflows.utils.files import read_log_tail

ATOM_BOX_A = 12.0
_LOG_SUFFIXES = {".err", ".log", ".out", ".pwo"}


class ExternalCalculator(Calculator):
    """A level of theory made from an ASE calculator.

    Parameters
    ----------
    ase_calculator
        Any ASE calculator that gives energy, forces and stress.
    atom_energies_ev
        Isolated-atom energies by element, or "calculate". Without them there is no cohesive
        energy. They are not calculated by default, because learned potentials are often wrong
        for an isolated atom.
    level
        The name of the level in results. By default, it is derived from the calculator's class.
    run_directory
        Replaces the calculator's `directory`, and is created when needed.
    """

    def __init__(
        self,
        ase_calculator: Any,
        atom_energies_ev: Mapping[str, float] | Literal["calculate"] | None = None,
        level: str | None = None,
        *,
        run_directory: Path | None = None,
    ) -> None:
        self.ase_calculator = ase_calculator
        self.level = level or f"ase:{type(ase_calculator).__name__}"
        self._calculates_atoms = atom_energies_ev == "calculate"
        self._atom_energies_ev = (
            dict(atom_energies_ev) if isinstance(atom_energies_ev, Mapping) else {}
        )
        self._checked_elements: set[int] = set()
        self._run_directory = run_directory
        if run_directory:
            ase_calculator.directory = run_directory

    def _evaluate_batch(
        self, numbers: np.ndarray, cells_a: np.ndarray, positions_a: np.ndarray
    ) -> Evaluation:
        rows = []
        with self._supervise_calculation(numbers):
            for cell_a, positions in zip(cells_a, positions_a, strict=True):
                atoms = Atoms(numbers, positions, cell=cell_a, pbc=True)
                atoms.calc = self.ase_calculator
                stress = atoms.get_stress(voigt=False)
                rows.append((atoms.get_potential_energy(), atoms.get_forces(), stress))
        return Evaluation(*map(np.array, zip(*rows, strict=True)))

    def check_elements(self, numbers: np.ndarray) -> None:
        for z in sorted(set(numbers.tolist()) - self._checked_elements):
            cell_a = np.eye(3)[None] * 2.8 * covalent_radii[z]
            try:
                self._evaluate_batch(
                    np.array([z, z]), cell_a, cell_a.sum(1)[:, None] * [[0], [0.5]]
                )
            except BnoError as error:
                raise BnoError(
                    f"The calculator gives no energy, forces and stress for {chemical_symbols[z]}. "
                    f"{error}"
                ) from error
            self._checked_elements.add(z)

    def get_isolated_atoms_energy_ev(self, numbers: np.ndarray) -> float | None:
        for z in set(numbers.tolist()):
            if chemical_symbols[z] not in self._atom_energies_ev:
                if not self._calculates_atoms:
                    return None
                moments = [ground_state_magnetic_moments[z]]
                atom = Atoms([z], cell=ATOM_BOX_A * np.eye(3), pbc=True, magmoms=moments)
                atom.calc = self.ase_calculator
                with self._supervise_calculation(atom.numbers):
                    self._atom_energies_ev[chemical_symbols[z]] = float(atom.get_potential_energy())
        return sum(self._atom_energies_ev[chemical_symbols[z]] for z in numbers)

    @contextmanager
    def _supervise_calculation(self, numbers: np.ndarray) -> Iterator[None]:
        """Provide the run directory, and convert a failure to a BnoError."""
        if self._run_directory:
            self._run_directory.mkdir(parents=True, exist_ok=True)
        try:
            yield
        except BnoError, MemoryError:
            raise
        except Exception as error:  # each calculator raises different exception types
            message = f"{type(error).__name__}: {error}{self._read_program_output()}"
            raise BnoError(
                f"{self.level} failed for {format_formula(numbers.tolist())}: "
                f"{' '.join(message.split())}"
            ) from error
        finally:
            if self._run_directory:
                with suppress(OSError):
                    self._run_directory.rmdir()  # only if the calculator has written no files

    def _read_program_output(self) -> str:
        directory = Path(getattr(self.ase_calculator, "directory", "."))
        if directory == Path():  # the logs there may be unrelated
            return ""
        logs = sorted(path for path in directory.glob("*") if path.suffix in _LOG_SUFFIXES)
        return "".join(f" [{log}: {tail}]" for log in logs if (tail := read_log_tail(log, 8)))
