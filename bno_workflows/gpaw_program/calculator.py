"""A GPAW calculator for one spin-paired geometry, with faster replacements of its components."""

from functools import partial
from typing import Any

from gpaw.calculator import GPAW

from .eigensolver import FastDavidson
from .fft import FFTW_LIBRARY_PATHS
from .mixing import ScreenedMixer
from .stress import ProjectorStress


class FastGpaw(GPAW):
    def __init__(self, **parameters: Any) -> None:
        super().__init__(**parameters, eigensolver=FastDavidson())

    def set_positions(self, atoms: Any = None) -> None:
        """Set the positions and apply all monkeypatches."""
        wfs, solver = self.wfs, self.wfs.eigensolver
        wfs.initialize_wave_functions_from_basis_functions = partial(solver.allocate_arrays, wfs)
        super().set_positions(atoms)
        wfs.add_to_density_from_k_point = solver.add_density
        wfs.pt.stress_tensor_contribution = ProjectorStress(wfs.pt)
        is_linear = self.hamiltonian.xc.type == "MGGA"
        self.density.mixer.mix = ScreenedMixer(self.density, self.spos_ac, is_linear=is_linear)

    def fixed_density(self, **parameters: Any) -> Any:
        return super().fixed_density(**parameters, eigensolver=FastDavidson())


def get_calculator_class(use_standard_solver: bool) -> Any:
    """Return `FastGpaw`, unless it is disabled or single-precision FFTW is not installed."""
    return GPAW if use_standard_solver or not FFTW_LIBRARY_PATHS else FastGpaw
