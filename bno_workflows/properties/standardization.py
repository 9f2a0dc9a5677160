"""Results as users see them: in the standard cell, and compared with the known phases.

Workflow steps keep the cell that they calculated in, since it is smaller than the conventional
cell and since a step's output is hashed as the input of the next.
"""

from collections import Counter
from typing import Any

import numpy as np
from ase.data import atomic_masses
from ase.geometry import cell_to_cellpar
from ase.units import kg

from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import DiscoverySettings
from bno_workflows.properties.known_phases import find_known_phase
from bno_workflows.properties.screening import apply_discovery_criteria, apply_verification
from bno_workflows.schemas.results import ELASTIC_FIELDS, LATTICE_FIELDS, Result
from bno_workflows.schemas.samples import Sample
from bno_workflows.schemas.verification import ElectronicStructure, Verification
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.standard_cell import standardize_cell

G_PER_CM3_PER_AMU_PER_A3 = 1e27 / kg


def finalize_result[R: Result](result: R, thresholds: DiscoverySettings) -> R:
    """Standardize `result`, set its `known_phase`, and apply the discovery criteria."""
    result, known_phase = standardize_result(result), None
    if result.structure and result.space_group:
        known_phase = find_known_phase(Crystal.from_dict(result.structure), thresholds.known_phases)
    result = result.model_copy(update={"known_phase": known_phase})
    return apply_discovery_criteria(result, thresholds)


def finalize_sample(
    sample: Sample, verification: Verification | None, thresholds: DiscoverySettings
) -> Sample:
    """Finalize `sample` and its verification, which determines the screening result."""
    sample = finalize_result(sample, thresholds)
    if verification is None:
        return sample
    if result := verification.result:
        electronic = verification.electronic
        if electronic and result.structure and result.volume_a3 is None:
            crystal = Crystal.from_dict(result.structure)
            electronic = standardize_electronic_structure(electronic, crystal)
        verification = verification.model_copy(
            update={"result": finalize_result(result, thresholds), "electronic": electronic}
        )
    return apply_verification(sample, verification, thresholds)


def standardize_result[R: Result](result: R) -> R:
    """Put the structure and the elastic tensor into the standard cell. This is idempotent."""
    values: dict[str, Any] = {}
    tensor_gpa = result.elastic_tensor_gpa
    if result.structure and result.volume_a3 is None:
        standard = standardize_cell(Crystal.from_dict(result.structure))
        crystal = standard.crystal
        values |= zip(
            LATTICE_FIELDS, cell_to_cellpar(crystal.cell_a).round(8).tolist(), strict=True
        )
        values |= {
            "structure": crystal.as_dict(),
            "volume_a3": crystal.volume_a3,
            "atom_count": len(crystal),
        }
        if result.space_group:
            values |= {
                "space_group": standard.space_group_symbol,
                "space_group_number": standard.space_group_type.number,
            }
        if tensor_gpa:
            tensor_gpa = standard.transform_elastic_tensor(np.array(tensor_gpa)).tolist()
    if tensor_gpa:
        values["elastic_tensor_gpa"] = tensor_gpa
        values |= {field: tensor_gpa[i][j] for field, (i, j) in ELASTIC_FIELDS.items()}
    if result.density_per_a3:
        mean_mass_amu = float(atomic_masses[parse_formula(result.reduced_formula)].mean())
        values["density_g_per_cm3"] = (
            result.density_per_a3 * mean_mass_amu * G_PER_CM3_PER_AMU_PER_A3
        )
    return result.model_copy(update=values)


def standardize_electronic_structure(
    electronic: ElectronicStructure, crystal: Crystal
) -> ElectronicStructure:
    """Refer the sites and the density, calculated for `crystal`, to its standard cell."""
    standard = standardize_cell(crystal)
    orbitals, fractions = {}, Counter[tuple[int, str]]()
    for orbital in electronic.band_top:
        key = standard.find_site_index(crystal.positions_a[orbital.site]), orbital.orbital
        orbitals[key] = orbital
        fractions[key] += orbital.share  # type: ignore[assignment]
    band_top = [
        orbitals[key].model_copy(update={"site": key[0], "share": fraction})
        for key, fraction in fractions.most_common()
    ]
    if not electronic.band_top_density_per_a3:
        return electronic.model_copy(update={"band_top": band_top})

    from scipy.ndimage import map_coordinates  # slow to load

    density = np.array(electronic.band_top_density_per_a3)
    lattice_a = standard.crystal.cell_a
    spacing_a = (crystal.volume_a3 / density.size) ** (1 / 3)
    shape = np.ceil(np.linalg.norm(lattice_a, axis=1) / spacing_a).astype(int)
    points_a = np.moveaxis(np.indices(shape), 0, -1) / shape @ lattice_a
    input_points_a = (points_a - standard.translation_a) @ standard.rotation.T
    indices = input_points_a @ np.linalg.inv(crystal.cell_a) * density.shape
    density = map_coordinates(density, np.moveaxis(indices, -1, 0), mode="grid-wrap").clip(0)
    density /= density.mean() * standard.crystal.volume_a3 or 1  # one electron in the new cell
    return electronic.model_copy(
        update={"band_top": band_top, "band_top_density_per_a3": density.round(6).tolist()}
    )
