"""PBE calculations with GPAW, which runs as a subprocess."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from bno_workflows.calculators.base import (
    Bands,
    Calculator,
    DftCalculator,
    Evaluation,
    Precision,
    Tolerance,
)
from bno_workflows.config.settings import GpawSettings
from bno_workflows.errors import BnoError, NotConvergedError
from bno_workflows.structure.crystal import Crystal
from bno_workflows.utils.conda_install import GPAW_SERIES, find_gpaw_python
from bno_workflows.utils.files import get_cache_directory, write_atomically
from bno_workflows.utils.hashing import compute_hash
from bno_workflows.utils.process_watchdog import wrap_with_watchdog
from bno_workflows.utils.resources import remove_thread_limits

# The path is appended, so that this environment does not shadow GPAW's modules.
_BOOTSTRAP_CODE = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_module('gpaw_program', run_name='__main__')"
)
DRIVER_VERSION = 1  # increment when gpaw_program's results change, to invalidate cached responses
GAP_MESH_COARSENING = 1.5  # of the extra mesh on which a single point samples band edges
_ELEMENTS_WITHOUT_PAW_DATA = {43, 84, 85, *range(57, 72), *range(87, 119)}


class GpawCalculator(DftCalculator):
    """Responses are cached on disk, so an interrupted calculation resumes by replaying them."""

    precision = Precision(
        relaxation=Tolerance(force_ev_per_a=0.01, stress_gpa=0.1, max_steps=80),
        reference=Tolerance(force_ev_per_a=0.08, stress_gpa=0.6, max_steps=12),
        strain=0.01,
        displacement_a=0.02,
    )

    def __init__(self, settings: GpawSettings, grid_cell_a: np.ndarray | None = None) -> None:
        self.settings = settings
        self._grid_cell_a = grid_cell_a
        self.level = f"gpaw:pbe-{settings.cutoff_ev:g}-{settings.k_spacing_per_a:g}"

    def fix_grids(self, crystal: Crystal) -> Calculator:
        calculator = GpawCalculator(self.settings, crystal.cell_a)
        calculator.recorder = self.recorder
        return calculator

    def _evaluate_batch(
        self, numbers: np.ndarray, cells_a: np.ndarray, positions_a: np.ndarray
    ) -> Evaluation:
        geometries = zip(cells_a, positions_a, strict=True)
        return _parse_evaluation(
            [self._request_forces(Crystal(numbers, *geometry)) for geometry in geometries]
        )

    def evaluate_with_gap(self, crystal: Crystal) -> tuple[Evaluation, float]:
        spacing_per_a = GAP_MESH_COARSENING * self.settings.k_spacing_per_a
        response = self._request_forces(
            crystal, gap_mesh=_compute_even_mesh(crystal.cell_a, spacing_per_a).tolist()
        )
        return _parse_evaluation([response]), response["gap_ev"]

    def compute_bands(self, crystal: Crystal) -> Bands:
        response = self._request_on_even_mesh("bands", crystal)
        return Bands(
            gap_ev=response["gap_ev"],
            energies_ev=np.array(response["energies_ev"]),
            k_weights=np.array(response["k_weights"]),
            weights=np.array(response["weights"]),
            band_top_mask=np.array(response["at_top"]),
            band_top_density=np.array(response["top_density"]),
        )

    def compute_mbj_gap_ev(self, crystal: Crystal) -> float:
        return float(self._request_on_even_mesh("mbj", crystal)["gap_ev"])

    def check_elements(self, numbers: np.ndarray) -> None:
        if missing := sorted(set(numbers.tolist()) & _ELEMENTS_WITHOUT_PAW_DATA):
            raise BnoError(f"GPAW has no PAW data for {chemical_symbols[missing[0]]}.")

    def _compute_atom_energy_ev(self, atomic_number: int) -> float:
        return float(self._send_request("atom", number=atomic_number)["energy_ev"])

    def _request_forces(self, crystal: Crystal, **options: Any) -> dict[str, Any]:
        has_fixed_grids = self._grid_cell_a is not None
        grid_cell_a = crystal.cell_a if self._grid_cell_a is None else self._grid_cell_a
        mesh = _compute_mesh(grid_cell_a, self.settings.k_spacing_per_a)
        response = self._request_for_crystal(
            "forces", crystal, grid_cell_a, mesh, tight=has_fixed_grids, **options
        )
        self._record_label(crystal, _parse_evaluation([response]))
        return response

    def _request_on_even_mesh(self, request_type: str, crystal: Crystal) -> dict[str, Any]:
        mesh = _compute_even_mesh(crystal.cell_a, self.settings.k_spacing_per_a)
        return self._request_for_crystal(request_type, crystal, crystal.cell_a, mesh)

    def _request_for_crystal(
        self,
        request_type: str,
        crystal: Crystal,
        grid_cell_a: np.ndarray,
        mesh: np.ndarray,
        **options: Any,
    ) -> dict[str, Any]:
        return self._send_request(
            request_type,
            numbers=crystal.numbers.tolist(),
            cell_a=_round_lengths(crystal.cell_a),
            positions_a=_round_lengths(crystal.positions_a),
            grid_cell_a=_round_lengths(grid_cell_a),
            mesh=mesh.tolist(),
            **options,
        )

    def _send_request(self, request_type: str, **parameters: Any) -> dict[str, Any]:
        request = json.dumps(
            {
                "series": GPAW_SERIES,
                "job": request_type,
                "cutoff_ev": self.settings.cutoff_ev,
                **parameters,
            }
        )
        cache_path = (
            get_cache_directory() / "gpaw-answers" / compute_hash([DRIVER_VERSION, request])
        )
        if not cache_path.exists():
            response = run_gpaw(request)
            if response == b"null":  # not cached, so that a rerun retries it
                raise NotConvergedError("GPAW's SCF loop did not converge.")
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(cache_path, response)
        return dict(json.loads(cache_path.read_bytes()))


def run_gpaw(request: str) -> bytes:
    python = find_gpaw_python()
    command = [str(python), "-I", "-B", "-c", _BOOTSTRAP_CODE, str(Path(__file__).parent.parent)]
    process = subprocess.run(
        wrap_with_watchdog(remove_thread_limits(command)),
        input=request.encode(),
        capture_output=True,
        check=False,
    )
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BnoError(
            f"GPAW, run by {python}, exited with status {process.returncode}: {last_line}"
        )
    return process.stdout


def _compute_mesh(cell_a: np.ndarray, spacing_per_a: float) -> np.ndarray:
    reciprocal_per_a = 2 * np.pi * np.linalg.norm(np.linalg.inv(cell_a), axis=0)
    return np.ceil(np.round(reciprocal_per_a / spacing_per_a, 6)).astype(int)


def _compute_even_mesh(cell_a: np.ndarray, spacing_per_a: float) -> np.ndarray:
    """Return a mesh that contains Γ and the zone boundaries, where most band edges are."""
    mesh = _compute_mesh(cell_a, spacing_per_a)
    return mesh + mesh % 2


def _round_lengths(lengths_a: np.ndarray) -> list[list[float]]:
    return list((lengths_a.round(9) + 0.0).tolist())


def _parse_evaluation(responses: list[dict[str, Any]]) -> Evaluation:
    keys = "energy_ev", "forces_ev_per_a", "stress_ev_per_a3"
    return Evaluation(*(np.array([response[key] for response in responses]) for key in keys))
