"""Group labeled frames into padded training batches."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bno_workflows.potential.batching import write_atoms
from bno_workflows.potential.network import CUTOFF_A, AtomBatch
from bno_workflows.structure.neighbor_list import find_neighbors
from bno_workflows.training.dataset import Frame


class Example(NamedTuple):
    frame: Frame
    level_index: int
    binding_energy_ev: float


class Targets(NamedTuple):
    """Per-atom targets. The energy and virial of a frame are divided equally among its atoms."""

    segment_ids: Any  # first row of the atom's frame
    atom_weights: Any  # 1 / atom count of the frame; zero for padding
    energies_ev: Any
    forces_ev_per_a: Any
    virials_ev: Any


def build_training_batches(
    examples: Iterable[Example], numbers: np.ndarray, batch_size: int
) -> Iterator[tuple[AtomBatch, Targets]]:
    """Fill one batch per neighbor capacity, and yield it when the next frame does not fit."""
    pending: dict[int, tuple[AtomBatch, Targets, int]] = {}
    for frame, level_index, binding_energy_ev in examples:
        neighbors = find_neighbors(frame.cell_a[None], frame.positions_a[None], CUTOFF_A)
        atom_count, capacity = neighbors.indices.shape
        if capacity in pending and pending[capacity][2] + atom_count > batch_size:
            yield pending.pop(capacity)[:2]
        batch, targets, offset = pending.get(capacity) or (*_create_batch(batch_size, capacity), 0)
        rows = slice(offset, offset + atom_count)
        species = np.searchsorted(numbers, frame.numbers)
        neighbor_rows = neighbors.indices + offset
        write_atoms(batch, rows, frame.numbers, species, neighbor_rows, neighbors.vectors_a)
        batch.levels[rows] = level_index
        targets.segment_ids[rows] = offset
        targets.atom_weights[rows] = 1 / atom_count
        targets.energies_ev[rows] = binding_energy_ev / atom_count
        targets.forces_ev_per_a[rows] = frame.forces_ev_per_a
        targets.virials_ev[rows] = frame.virial_ev / atom_count
        pending[capacity] = batch, targets, offset + atom_count
    for batch, targets, _ in pending.values():
        yield batch, targets


def _create_batch(batch_size: int, capacity: int) -> tuple[AtomBatch, Targets]:
    shapes = (), (), (3,), (3, 3)
    values = [np.zeros((batch_size, *shape), np.float32) for shape in shapes]
    segment_ids = np.full(batch_size, batch_size - 1, np.int32)
    return AtomBatch.create_empty(batch_size, capacity), Targets(segment_ids, *values)
