"""On-disk caches of the traced and compiled network, shared between processes.

JAX looks up compiled code only after tracing, which takes half a second per batch shape, so the
traced programs are cached as well.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from bno_workflows.potential import network
from bno_workflows.potential.network import AtomBatch, Weights
from bno_workflows.utils.files import get_cache_directory, write_atomically

_CHECKSUM_SIZE = hashlib.sha256().digest_size


@contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Enable JAX's persistent cache within the block, unless the caller has configured one."""
    if jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    options = {
        "jax_compilation_cache_dir": str(get_cache_directory() / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0.3,
    }
    previous_options = {name: jax.config.values[name] for name in options}
    try:
        _configure_cache(options)
        yield
    finally:
        _configure_cache(previous_options)


def _configure_cache(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


class CompiledNetwork:
    def __init__(self, weights: Weights) -> None:
        self._weights = jax.device_put(weights)
        self._shapes = tuple((name, weights[name].shape) for name in sorted(weights))

    def __call__(self, batch: AtomBatch) -> np.ndarray:
        """Return one row per atom: energy, force (3), virial (9) and features."""
        program = _compile_program(self._shapes, batch.indices.shape)
        return np.asarray(program(self._weights, *batch))


def _compute_outputs(weights: Weights, *arrays: jax.Array) -> jax.Array:
    energies, forces, virials, features = network.predict_batch(weights, AtomBatch(*arrays))
    return jnp.column_stack([energies, forces, virials.reshape(-1, 9), features])


@cache
def _compile_program(
    weight_shapes: tuple[Any, ...], batch_shape: tuple[int, int]
) -> Callable[..., Any]:
    sources = [Path(file).read_text() for file in (__file__, network.__file__)]
    identity = repr((jax.__version__, jax.default_backend(), sources, weight_shapes, batch_shape))
    path = get_cache_directory() / "traced" / hashlib.sha256(identity.encode()).hexdigest()[:24]
    weights = jax.device_put({name: np.zeros(shape, np.float32) for name, shape in weight_shapes})
    batch = AtomBatch.create_empty(*batch_shape)
    traced = _read_traced_program(path)
    if traced is None:
        traced = jax.export.export(jax.jit(_compute_outputs))(weights, *batch)
        content = bytes(traced.serialize())
        with suppress(OSError):  # the cache may be read-only on a compute node
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, hashlib.sha256(content).digest() + content)
    program = jax.jit(traced.call)
    with use_compilation_cache():
        program(weights, *batch)  # the first call compiles
    return program


def _read_traced_program(path: Path) -> jax.export.Exported | None:
    """Return None if the file is missing, unreadable or does not match its checksum."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    if hashlib.sha256(content).digest() != checksum:
        return None
    return jax.export.deserialize(bytearray(content))
