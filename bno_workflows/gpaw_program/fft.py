"""Single-precision FFTs of wavefunctions that skip grid lines containing only zeros."""

import ctypes
import sys
from functools import cache
from pathlib import Path

import numpy as np

FFTW_LIBRARY_PATHS = sorted(Path(sys.prefix, "lib").glob("libfftw3f.*[bo]"))  # .so or .dylib
FFTW_BACKWARD, FFTW_FORWARD = 1, -1  # the sign of the exponent
FFTW_MEASURE = 0


@cache
def _load_fftw() -> ctypes.CDLL:
    library = ctypes.CDLL(str(FFTW_LIBRARY_PATHS[0]))
    library.fftwf_plan_guru_dft.restype = ctypes.c_void_p
    return library


class PrunedTransform:
    """In-place transforms of a grid whose plane waves all lie in a box at its corner."""

    def __init__(self, shape: tuple[int, ...], box: tuple[int, ...]) -> None:
        self.grid = np.zeros(shape, np.complex64)
        self.points = self.grid.reshape(-1)
        self._backward_plans = [self._create_plan(axis, box, FFTW_BACKWARD) for axis in (0, 1, 2)]
        self._forward_plans = [self._create_plan(axis, box, FFTW_FORWARD) for axis in (2, 1, 0)]

    def _create_plan(self, axis: int, box: tuple[int, ...], sign: int) -> ctypes.c_void_p:
        sizes = self.grid.shape[: axis + 1] + box[axis + 1 :]
        strides = np.array(self.grid.strides) // self.grid.itemsize
        axes = np.column_stack([sizes, strides, strides]).astype(np.intc)
        transform_dimension, loop_dimensions = axes[axis].copy(), np.delete(axes, axis, 0)
        data = self.grid.ctypes
        return ctypes.c_void_p(
            _load_fftw().fftwf_plan_guru_dft(
                1,
                transform_dimension.ctypes,
                2,
                loop_dimensions.ctypes,
                data,
                data,
                sign,
                FFTW_MEASURE,
            )
        )

    def transform_to_real(self, coefficients: np.ndarray, indices: np.ndarray) -> None:
        self.points.view(np.uint8).fill(0)
        self.points[indices] = coefficients
        for plan in self._backward_plans:
            _load_fftw().fftwf_execute(plan)

    def transform_to_reciprocal(self, indices: np.ndarray) -> np.ndarray:
        for plan in self._forward_plans:
            _load_fftw().fftwf_execute(plan)
        return np.asarray(self.points[indices])


get_transform = cache(PrunedTransform)
