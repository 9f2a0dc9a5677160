"""VASP as a level of theory, with its own relaxation, elastic tensor and force constants."""

from pathlib import Path

import numpy as np
import spglib
from ase.data import chemical_symbols, ground_state_magnetic_moments

from bno_workflows.calculators.base import (
    Bands,
    Evaluation,
    Precision,
    RelaxationResult,
    SelfContainedCalculator,
    build_isolated_atom,
)
from bno_workflows.calculators.vasp import inputs, outputs
from bno_workflows.calculators.vasp.outputs import VaspRun
from bno_workflows.calculators.vasp.runner import run_vasp
from bno_workflows.config.settings import VaspSettings, VaspStep
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.errors import NotConvergedError
from bno_workflows.structure.crystal import Crystal

BAND_TOP_WINDOW_EV = 0.1
EXTRA_BAND_COUNT = 4  # discarded, because the highest bands are not converged
VASP_SYMMETRY_TOLERANCE_A = 1e-4


class VaspCalculator(SelfContainedCalculator):
    # VASP keeps its basis while the cell changes, so only a run with a small strain is accurate.
    precision = Precision(grid_strain=0.002)

    def __init__(
        self, settings: VaspSettings, environment: WorkerEnvironment | None = None
    ) -> None:
        self.settings = settings
        self.level = inputs.get_level(settings)
        self.environment = environment or WorkerEnvironment.from_worker()

    def check_elements(self, numbers: np.ndarray) -> None:
        """Accept all elements: POTCARs exist only on the workers, where `bno check` tests them."""

    def relax_structure(self, crystal: Crystal, *, reference: bool) -> RelaxationResult:
        crystal = crystal.sort_by_element()[0]
        if not reference:
            run = self._run_and_parse("relax", crystal)
            return RelaxationResult(
                run.crystal, run.energy_ev / len(crystal), run.xml.converged_ionic
            )
        spin_tags = {"ISPIN": 2} if set(crystal.numbers) == {8} else {}
        run = self._run_and_parse("reference", crystal, spin_tags)
        if crystal.get_max_strain_to(run.crystal) > self.precision.grid_strain:
            run = self._run_and_parse("reference", run.crystal, spin_tags)
        return RelaxationResult(run.crystal, run.energy_ev / len(crystal), True)

    def compute_elasticity(self, crystal: Crystal) -> tuple[np.ndarray, np.ndarray]:
        directory, force_constants = self._run_hessian_step("elastic", crystal)
        return outputs.read_elastic_tensor_gpa(directory / "OUTCAR"), force_constants

    def compute_force_constants(self, supercell: Crystal) -> np.ndarray:
        return self._run_hessian_step("phonon", supercell)[1]

    def evaluate_with_gap(self, crystal: Crystal) -> tuple[Evaluation, float]:
        grouped, inverse_order = crystal.sort_by_element()
        run = self._run_and_parse("static", grouped)
        ((_, evaluation),) = run.iter_evaluations()
        forces = evaluation.forces_ev_per_a[:, inverse_order]
        return evaluation._replace(forces_ev_per_a=forces), run.get_band_edges_ev()[1]

    def compute_bands(self, crystal: Crystal) -> Bands:
        grouped, inverse_order = crystal.sort_by_element()
        directory, band_tags = self._run_bands_step(grouped)
        run = VaspRun(directory / "vasprun.xml", projections=True)
        top_ev, gap_ev = run.get_band_edges_ev()
        top_ev = top_ev if gap_ev else run.xml.efermi or top_ev
        window_tags = {"EINT": [round(top_ev - BAND_TOP_WINDOW_EV, 4), round(top_ev + 0.001, 4)]}
        charge_directory = self._run_vasp(
            "band_top", grouped, band_tags | window_tags, wavecar_directory=directory
        )
        energies_ev, k_weights, weights = run.get_states()
        energies_ev = energies_ev[:, :-EXTRA_BAND_COUNT] - top_ev
        return Bands(
            gap_ev=gap_ev,
            energies_ev=energies_ev,
            k_weights=k_weights,
            weights=_symmetrize_projections(weights[:, :-EXTRA_BAND_COUNT, inverse_order], crystal),
            band_top_mask=(energies_ev <= 0) & (energies_ev > -BAND_TOP_WINDOW_EV),
            band_top_density=outputs.read_partial_density(charge_directory / "PARCHG"),
        )

    def compute_mbj_gap_ev(self, crystal: Crystal) -> float:
        crystal = crystal.sort_by_element()[0]
        directory, band_tags = self._run_bands_step(crystal)
        mbj_directory = self._run_vasp("mbj", crystal, band_tags, wavecar_directory=directory)
        return VaspRun(mbj_directory / "vasprun.xml").get_band_edges_ev()[1]

    def _evaluate_batch(
        self, numbers: np.ndarray, cells_a: np.ndarray, positions_a: np.ndarray
    ) -> Evaluation:
        geometries = zip(cells_a, positions_a, strict=True)
        evaluations = [self.evaluate_with_gap(Crystal(numbers, *item))[0] for item in geometries]
        return Evaluation(*map(np.concatenate, zip(*evaluations, strict=True)))

    def _compute_atom_energy_ev(self, atomic_number: int) -> float:
        spin_tags = {"NUPDOWN": int(ground_state_magnetic_moments[atomic_number])}
        directory = self._run_vasp("atom", build_isolated_atom(atomic_number), spin_tags)
        return VaspRun(directory / "vasprun.xml").energy_ev

    def _run_bands_step(self, crystal: Crystal) -> tuple[Path, inputs.Tags]:
        elements, counts = np.unique(crystal.numbers, return_counts=True)
        potcars = inputs.load_potcars(
            self.settings, self.environment, [chemical_symbols[z] for z in elements]
        )
        electron_count = counts @ [potcar.nelectrons for potcar in potcars]
        band_tags = {"NBANDS": int(electron_count // 2) + len(crystal) + 2 * EXTRA_BAND_COUNT}
        return self._run_vasp("bands", crystal, band_tags), band_tags

    def _run_hessian_step(self, step: VaspStep, crystal: Crystal) -> tuple[Path, np.ndarray]:
        grouped, inverse_order = crystal.sort_by_element()
        run = self._run_and_parse(step, grouped)
        run.check_all_steps_converged()
        directory = run.path.parent
        force_constants = outputs.read_force_constants(run.path)
        if len(force_constants) != len(crystal) or not np.isfinite(force_constants).all():
            raise NotConvergedError(f"{run.path} has no complete Hessian.")
        outputs.validate_frequencies(force_constants, run.xml.atomic_symbols, directory / "OUTCAR")
        return directory, force_constants[np.ix_(inverse_order, inverse_order)]

    def _run_vasp(
        self,
        step: VaspStep,
        crystal: Crystal,
        incar_overrides: inputs.Tags | None = None,
        wavecar_directory: Path | None = None,
    ) -> Path:
        directory = run_vasp(
            self.settings, self.environment, step, crystal, incar_overrides, wavecar_directory
        )
        self.recorder.add_run_directory(directory)
        return directory

    def _run_and_parse(
        self, step: VaspStep, crystal: Crystal, incar_overrides: inputs.Tags | None = None
    ) -> VaspRun:
        run = VaspRun(self._run_vasp(step, crystal, incar_overrides) / "vasprun.xml")
        if step != "phonon":  # an undisplaced supercell adds nothing to the training data
            for geometry, evaluation in run.iter_evaluations():
                self._record_label(geometry, evaluation)
        return run


def _symmetrize_projections(weights: np.ndarray, crystal: Crystal) -> np.ndarray:
    """Average over equivalent atoms, because only irreducible k-points are calculated."""
    dataset = spglib.get_symmetry_dataset(crystal.to_spglib(), VASP_SYMMETRY_TOLERANCE_A)
    orbits = dataset.equivalent_atoms if dataset else np.arange(len(crystal))
    equivalent = orbits[:, None] == orbits
    return np.einsum("ab,knbl->knal", equivalent / equivalent.sum(1)[:, None], weights)
