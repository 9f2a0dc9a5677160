"""Train and validate a potential on label files."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from bno_workflows import data
from bno_workflows.config import defaults
from bno_workflows.errors import BnoError
from bno_workflows.potential.model import Potential
from bno_workflows.schemas.training import FrameErrors
from bno_workflows.training.dataset import LabelSet
from bno_workflows.training.fit import fit_potential
from bno_workflows.training.validation import (
    MIN_CALIBRATION_FRAME_COUNT,
    calibrate_potential,
    compute_frame_errors,
)
from bno_workflows.utils.arguments import Paths, normalize_paths, validate_integer

HELD_OUT_FRACTION = 0.1  # of the first level's labels


def train_potential(
    labels: Mapping[str, Paths],
    out: str | Path,
    *,
    held_out: str | Path | None = None,
    steps: int = defaults.TRAINING_STEP_COUNT,
    learning_rate: float = defaults.LEARNING_RATE,
    share: float = defaults.TARGET_LEVEL_FRACTION,
    start_from: str | Path | None = None,
    seed: int = 0,
    on_progress: Callable[[int, np.ndarray], None] = lambda step, errors: None,
) -> list[FrameErrors]:
    """Fit a potential to energies, forces and stresses, and write it to a file.

    Parameters
    ----------
    labels
        One or more label files for each level of theory. The potential is trained on all levels
        and predicts the first.
    out
        Path of the new potential file. It must not exist.
    held_out
        Label file of the first level for calibrating the error estimate. By default, up to 10 %
        of the first level's labels are held out.
    steps
        Number of training steps, at least 1.
    learning_rate
        Peak learning rate, from 0 to 1.
    share
        Probability of sampling a frame from the first level, above 0 and at most 1.
    start_from
        Potential file that supplies the initial weights, or "bundled".
    seed
        Non-negative random seed.
    on_progress
        Called periodically with the step number and the mean energy, force and virial errors.

    Returns
    -------
    list of FrameErrors
        The errors on the held-out frames.

    Raises
    ------
    BnoError
        If an argument is out of range, `out` exists, or the labels are invalid.
    """
    validate_integer("steps", steps, 1)
    validate_integer("seed", seed, 0)
    if not 0 <= learning_rate <= 1:
        raise BnoError(f"learning_rate must be from 0 to 1, got {learning_rate!r}.")
    if not 0 < share <= 1:
        raise BnoError(f"share must be above 0 and at most 1, got {share!r}.")
    if not isinstance(labels, Mapping) or not labels:
        raise BnoError(f"labels must map at least one level name to its files, got {labels!r}.")
    output_path = Path(out)
    if output_path.exists():
        raise BnoError(f"The output file {output_path} exists. Specify a new path with --out.")
    if not output_path.parent.is_dir():
        raise BnoError(f"The output directory {output_path.parent} does not exist.")
    if start_from == "bundled":
        start_from = data.BUNDLED_POTENTIAL
    initial_potential = Potential.from_file(Path(start_from)) if start_from else None
    target_set, *auxiliary_sets = (
        LabelSet.from_files(level, normalize_paths(paths)) for level, paths in labels.items()
    )
    if held_out:
        held_out_set = LabelSet.from_files(
            target_set.level, [Path(held_out)], target_set.atom_energies_ev
        )
        target_set.validate_held_out_set(held_out_set)
    else:
        target_set, held_out_set = target_set.split_by_composition(
            HELD_OUT_FRACTION, MIN_CALIBRATION_FRAME_COUNT
        )
    potential = fit_potential(
        [target_set, *auxiliary_sets],
        step_count=steps,
        learning_rate=learning_rate,
        first_level_fraction=share,
        seed=seed,
        initial_potential=initial_potential,
        on_progress=on_progress,
    )
    potential = calibrate_potential(potential, held_out_set)
    potential.write_file(output_path)
    return compute_frame_errors(potential, held_out_set)


def validate_potential(labels: Paths, potential: str | Path | None = None) -> list[FrameErrors]:
    """Compare a potential and its error estimates with labels.

    Parameters
    ----------
    labels
        One or more label files of one level of theory.
    potential
        Potential file. The default is the bundled potential.

    Returns
    -------
    list of FrameErrors
        The errors on each structure. Energies are relative to isolated atoms.

    Raises
    ------
    BnoError
        If the potential or the labels are invalid.
    """
    model = Potential.from_file(Path(potential or data.BUNDLED_POTENTIAL))
    energies_ev = dict(zip(model.numbers.tolist(), model.atom_energies_ev.tolist(), strict=True))
    label_set = LabelSet.from_files("validation", normalize_paths(labels), energies_ev)
    return compute_frame_errors(model, label_set)
