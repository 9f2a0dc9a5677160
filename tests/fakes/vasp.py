"""The calculations of the fake VASP. Its second derivatives share no code with the product's."""

import re
import warnings

import numpy as np
from ase.units import GPa
from pymatgen.io.vasp import Incar, Poscar

from bno_workflows.calculators.base import Tolerance
from bno_workflows.calculators.factory import create_calculator
from bno_workflows.calculators.relaxation import TIGHT, relax_batch
from bno_workflows.config.settings import CalculatorSettings
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.validation import convert_structure
from fakes import ATOMS, vasp_files

POTENTIAL = create_calculator(CalculatorSettings())
PBE_GAP_EV, MBJ_GAP_EV, BAND_TOP_EV = 4.5, 5.5, 7.0
AXES = [(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (2, 0)]  # VASP's order
SCF_ITERATION_COUNT, RESPONSE_ITERATION_COUNT = 18, 11  # as in a real DFPT run of NaCl
DISPLACEMENT_A, STRAIN = 0.01, 0.004
NCORE_ERROR = "VASP internal routines have requested a change of the k-point set. Unfortunately, \
this is only possible if NPAR=number of nodes. Please remove the tag NPAR from the INCAR file and \
restart the calculation."


def run_vasp(files, fault):
    """Return the files that VASP would write for these input files."""
    with warnings.catch_warnings(action="ignore"):
        incar, poscar = Incar.from_str(files["INCAR"]), Poscar.from_str(files["POSCAR"])
    check_inputs(incar, poscar, files)
    crystal = convert_structure(poscar.structure)
    ibrion = incar["IBRION"]
    if ibrion in (6, 8) and {"NCORE", "NPAR"} & set(incar):
        return {"stdout": NCORE_ERROR, "OUTCAR": NCORE_ERROR, "status": 1}
    if incar.get("LPARD"):
        return {"stdout": "", "OUTCAR": "", "PARCHG": vasp_files.format_parchg(files["POSCAR"])}
    geometries = [crystal]
    hessian = tensor_kbar = None
    pressure_gpa = incar.get("PSTRESS", 0) / 10
    if ibrion in (1, 2):
        tolerance = TIGHT if incar["EDIFFG"] < 0 else Tolerance(0.04, 0.4, incar["NSW"] // 2)
        (relaxed,) = relax_batch(POTENTIAL, [crystal], pressure_gpa, tolerance)
        # Only a force criterion is strict enough to be missed within NSW steps.
        converged = (relaxed.converged or incar["EDIFFG"] > 0) and fault != "ions"
        geometries += [relaxed.crystal] * (1 if converged else incar["NSW"] - 1)
    elif ibrion in (6, 8):
        hessian = compute_hessian(crystal)
    if ibrion == 6:
        tensor_kbar = 10 * compute_elastic_tensor_gpa(crystal, hessian)
        positions_a = crystal.positions_a.copy()
        positions_a[0, 0] -= incar["POTIM"]  # the last displacement stays in CONTCAR
        geometries.append(Crystal(crystal.numbers, crystal.cell_a, positions_a))
    evaluation = POTENTIAL.evaluate_crystals(geometries[:2])
    if len(crystal) == 1:
        evaluation.energies_ev[:] = POTENTIAL.get_isolated_atoms_energy_ev(crystal.numbers)
    steps = []
    for index, geometry in enumerate(geometries):
        energy_ev, forces, stress = (values[min(index, 1)] for values in evaluation)
        if "METAGGA" in incar:
            energy_ev += 7000  # mBJ has no meaningful total energy
        steps.append((geometry, energy_ev, forces, -10 * stress / GPa))
    scf_fails = fault == f"scf {ibrion}" or (fault == "mbj" and "METAGGA" in incar)
    scf_count = incar["NELM"] if scf_fails else min(SCF_ITERATION_COUNT, incar["NELM"] - 1)
    response_counts = []
    if ibrion == 8:  # one loop for each displacement, as without symmetry
        response_counts = [RESPONSE_ITERATION_COUNT] * 3 * len(crystal)
        if fault == "response":
            response_counts[1] = incar["NELM"]
    bands = build_states(incar, poscar)
    run = vasp_files.Run(incar, poscar, steps, scf_count, response_counts, bands, hessian)
    output_files = run.format_files(None if fault == "no tensor" else tensor_kbar, pressure_gpa)
    if fault == "truncated":
        output_files["vasprun.xml"] = output_files["vasprun.xml"][:2000]
    return output_files


def check_inputs(incar, poscar, files):
    titles = re.findall(r"TITEL  = PAW_PBE (\w+)", files["POTCAR"])
    assert titles == poscar.site_symbols, "POTCAR and POSCAR disagree"
    assert incar.get("GGA", "").upper() == ("" if "METAGGA" in incar else "PE"), "not PBE"
    assert ("KSPACING" in incar) != ("KPOINTS" in files), "two meshes, or none"
    assert incar["ENCUT"] >= 400 and incar["ISMEAR"] >= 0
    if incar["IBRION"] in (6, 8):
        assert incar["NSW"] == 1 and (incar["IBRION"] == 8 or incar["ISIF"] == 3)
    if "METAGGA" in incar or incar.get("LPARD"):
        assert files.get("WAVECAR") == str(incar["NBANDS"]), "no matching WAVECAR"
    if incar.get("LPARD"):
        assert incar["NBMOD"] == -2 and incar["EINT"][0] < BAND_TOP_EV < incar["EINT"][1]
    if len(poscar.structure) == 1 and poscar.structure.volume > 500:
        assert incar["ISPIN"] == 2, "an atom without spin"
    assert not incar.get("PSTRESS") or "KPOINTS" in files, "pressure outside a search"


def compute_hessian(crystal):
    displacements = DISPLACEMENT_A * np.eye(3 * len(crystal)).reshape(-1, len(crystal), 3)
    forward, backward = (
        POTENTIAL.evaluate_crystals(
            [Crystal(crystal.numbers, crystal.cell_a, crystal.positions_a + m) for m in signed]
        ).forces_ev_per_a
        for signed in (displacements, -displacements)
    )
    hessian = (backward - forward).reshape(len(displacements), -1) / (2 * DISPLACEMENT_A)
    return (hessian + hessian.T) / 2


def compute_elastic_tensor_gpa(crystal, hessian):
    clamped, couplings = [], []
    for i, j in AXES:
        strain = np.zeros((3, 3))
        strain[i, j] += STRAIN / 2
        strain[j, i] += STRAIN / 2
        cells = [crystal.cell_a @ (np.eye(3) + sign * strain) for sign in (1, -1)]
        _, forces, stresses = POTENTIAL.evaluate_crystals(
            [
                Crystal.from_fractional_coordinates(
                    crystal.numbers, cell, crystal.fractional_coordinates
                )
                for cell in cells
            ]
        )
        clamped.append([(stresses[0] - stresses[1])[axes] / (2 * STRAIN) for axes in AXES])
        couplings.append((forces[0] - forces[1]).ravel() / (2 * STRAIN))
    couplings = np.array(couplings)
    ionic = couplings @ np.linalg.pinv(hessian, 1e-4) @ couplings.T / crystal.volume_a3
    return (np.array(clamped) - ionic) / GPa


def build_states(incar, poscar):
    """Return energies and occupations at two k-points, with an indirect gap."""
    valences = [ATOMS[site.specie.symbol][1] for site in poscar.structure]
    occupied_count = (sum(valences) + 1) // 2
    empty_count = incar.get("NBANDS", occupied_count + 4) - occupied_count
    gap_ev = MBJ_GAP_EV if "METAGGA" in incar else PBE_GAP_EV
    energies = (
        np.r_[-np.arange(occupied_count)[::-1], gap_ev + 0.5 + np.arange(empty_count)] + BAND_TOP_EV
    )
    occupations = np.arange(occupied_count + empty_count) < occupied_count
    return np.array([np.c_[energies - shift, occupations] for shift in (0, 0.5)])
