"""VASP 5's output formats."""

from dataclasses import dataclass

import numpy as np
from pymatgen.io.vasp import Poscar

from fakes import ATOMS

DEFAULTS = {"LORBIT": 0, "NELM": 60, "ISPIN": 1, "LHFCALC": False, "LDAU": False, "LSORBIT": False}
DEFAULTS |= {"LCHIMAG": False, "LEPSILON": False, "ICHARG": 2, "PSTRESS": 0.0}
ORBITALS = ("s", "py", "pz", "px", "dxy", "dyz", "dz2", "dxz", "dx2")
TIMING = """ General timing and accounting informations for this job:
 ========================================================
                  Total CPU time used (sec):        1.000
                            User time (sec):        1.000
                          System time (sec):        0.000
                         Elapsed time (sec):        1.000
                   Maximum memory used (kb):       29160.
                   Average memory used (kb):           0.
"""


def format_tag(xml_type, *content, **attributes):
    attribute_text = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{xml_type}{attribute_text}>{''.join(content)}</{xml_type}>\n"


def format_rows(xml_type, values):
    return "".join(format_tag(xml_type, " ".join(f"{x:16.8f}" for x in row)) for row in values)


def format_varray(name, values):
    return format_tag("varray", format_rows("v", values), name=name)


def format_parameter(name, value):
    if isinstance(value, list):
        return format_tag("v", " ".join(map(str, value)), name=name)
    if isinstance(value, float):
        return format_tag("i", f"{value:.10f}", name=name)
    xml_type = {bool: "logical", int: "int", str: "string"}[type(value)]
    return format_tag(
        "i", "FT"[value] if xml_type == "logical" else str(value), type=xml_type, name=name
    )


def format_structure(crystal, **name):
    volume = format_tag("i", str(crystal.volume_a3), name="volume")
    cell = format_tag("crystal", format_varray("basis", crystal.cell_a), volume)
    return format_tag(
        "structure", cell, format_varray("positions", crystal.fractional_coordinates), **name
    )


def format_energy(energy_ev, *component_names):
    names = *component_names, "e_fr_energy", "e_wo_entrp", "e_0_energy"
    return format_tag("energy", *(format_tag("i", f"{energy_ev:.8f}", name=name) for name in names))


def format_table(name, fields, content):
    body = "".join(
        format_tag("rc", *(format_tag("c", str(cell)) for cell in row)) for row in content
    )
    return format_tag(
        "array",
        *(format_tag("field", field) for field in fields),
        format_tag("set", body),
        name=name,
    )


def format_parchg(poscar):
    values = 1 + np.cos(np.arange(6**3))
    lines = (" ".join(f"{x:.5E}" for x in row) for row in values.reshape(-1, 8))
    return f"{poscar.rstrip()}\n\n   6   6   6\n" + "\n".join(lines) + "\n"


@dataclass
class Run:
    incar: dict
    poscar: Poscar
    steps: list  # geometry, energy, forces, and stress in kbar
    scf_iteration_count: int
    response_iteration_counts: list  # of DFPT, one for each displacement
    states: np.ndarray
    hessian: np.ndarray | None

    def format_files(self, tensor_kbar, pressure_gpa):
        oszicar = ""
        for number, (crystal, energy_ev, _, _) in enumerate(self.steps, 1):
            h = energy_ev + pressure_gpa * crystal.volume_a3 / 160.21766
            oszicar += f"DAV:   3    {h:.12E}   -0.1E-06   -0.1E-06   731   0.185E-02\n"
            oszicar += f"{number:4} F= {h:.8E} E0= {h:.8E}  d E =-.488059E-02\n"
        files = {"stdout": oszicar, "OSZICAR": oszicar, "vasprun.xml": self.format_vasprun()}
        files["CONTCAR"] = Poscar(self.steps[-1][0].to_pymatgen()).get_str()
        files["OUTCAR"] = self.format_outcar(tensor_kbar)
        return files | ({"WAVECAR": str(self.states.shape[1])} if self.incar["LWAVE"] else {})

    @property
    def symbols(self):
        return [site.specie.symbol for site in self.poscar.structure]

    def compute_dynamical_matrix(self):
        masses = np.repeat([ATOMS[symbol][0] for symbol in self.symbols], 3)
        return self.hessian / np.sqrt(np.outer(masses, masses))

    def format_outcar(self, tensor_kbar):
        text = " vasp.5.4.4 fake\n running on    1 total cores\n"
        text += f"   k-points NKPTS = 2   number of bands    NBANDS= {self.states.shape[1]}\n"
        text += "   total plane-waves  NPLWV =  32768\n"
        text += f"   NELM   = {self.incar['NELM']};\n   ISPIN  =      1\n"
        text += f"   IBRION = {self.incar.get('IBRION', -1):6}\n"
        loops = [self.scf_iteration_count] * len(self.steps) + self.response_iteration_counts
        for loop, iteration_count in enumerate(loops, 1):
            for iteration in range(1, iteration_count + 1):
                text += f"{'-' * 41} Iteration {loop:4}({iteration:4})  {'-' * 39}\n"
        text += "    total drift:      0.000000      0.000000      0.000000\n"
        squares = (
            []
            if self.hessian is None
            else np.linalg.eigvalsh(self.compute_dynamical_matrix())[::-1]
        )
        for number, square in enumerate(squares, 1):
            mode_type = "f  " if square > 0 else "f/i"
            text += f"{number:4} {mode_type}= {15.633302 * abs(square) ** 0.5:11.6f} THz\n"
        if tensor_kbar is not None:
            axes, separator = ["XX", "YY", "ZZ", "XY", "YZ", "ZX"], f" {'-' * 80}\n"
            for title, factor in ("SYMMETRIZED", 1.1), ("TOTAL", 1):
                text += f" {title} ELASTIC MODULI (kBar)\n Direction    {'          '.join(axes)}\n"
                lines = zip(axes, factor * tensor_kbar, strict=True)
                text += separator + "".join(
                    f" {axis}     {''.join(f'{x:12.4f}' for x in row)}\n" for axis, row in lines
                )
                text += separator
        return text + TIMING

    def format_vasprun(self):
        species, valence = self.poscar.site_symbols, sum(ATOMS[s][1] for s in self.symbols)
        derived = {"NELECT": float(valence), "ENMAX": float(self.incar["ENCUT"])}
        parameters = DEFAULTS | derived | {"NBANDS": self.states.shape[1]} | dict(self.incar)
        mesh = format_tag("v", "2 1 1", type="int", name="divisions") + format_tag(
            "v", "0 0 0", name="usershift"
        )
        points = format_varray("kpointlist", [[0, 0, 0], [0.5, 0, 0]]) + format_varray(
            "weights", [[0.5], [0.5]]
        )
        atoms = [(symbol, species.index(symbol) + 1) for symbol in self.symbols]
        types = [(self.symbols.count(k), k, *ATOMS[k], f"PAW_PBE {k} 01Jan2000") for k in species]
        fields = "atomspertype", "element", "mass", "valence", "pseudopotential"
        *previous, last = self.steps
        return '<?xml version="1.0" encoding="ISO-8859-1"?>\n' + format_tag(
            "modeling",
            format_tag(
                "generator",
                format_parameter("program", "vasp"),
                format_parameter("version", "5.4.4"),
            ),
            format_tag("incar", *(format_parameter(*item) for item in self.incar.items())),
            format_tag("kpoints", format_tag("generation", mesh, param="Gamma"), points),
            format_tag("parameters", *(format_parameter(*item) for item in parameters.items())),
            format_tag(
                "atominfo",
                format_tag("atoms", str(len(atoms))),
                format_table("atoms", ("element", "atomtype"), atoms),
                format_table("atomtypes", fields, types),
            ),
            format_structure(self.steps[0][0], name="initialpos"),
            *(format_tag("calculation", self.format_step(*step)) for step in previous),
            format_tag(
                "calculation",
                self.format_step(*last),
                self.format_electrons(),
                self.format_dynmat(),
            ),
            format_structure(last[0], name="finalpos"),
        )

    def format_step(self, crystal, energy_ev, forces, stress_kbar):
        # Only the first and last SCF iterations list components. Responses follow the forces.
        outer = format_tag("scstep", format_energy(energy_ev, "alphaZ"))
        iterations = (
            outer
            + format_tag("scstep", format_energy(energy_ev)) * (self.scf_iteration_count - 2)
            + outer
        )
        responses = format_tag("scstep", format_energy(2 * energy_ev)) * sum(
            self.response_iteration_counts
        )
        arrays = format_varray("forces", forces) + format_varray("stress", stress_kbar)
        return (
            iterations + format_structure(crystal) + arrays + format_energy(energy_ev) + responses
        )

    def format_dynmat(self):
        if self.hessian is None:
            return ""
        squares, modes = np.linalg.eigh(-self.compute_dynamical_matrix())
        values = format_tag("v", " ".join(map(str, squares)), name="eigenvalues")
        hessian = format_varray("hessian", -self.compute_dynamical_matrix())
        return format_tag("dynmat", hessian, values, format_varray("eigenvectors", modes.T))

    def format_electrons(self):
        """Put the valence band maximum on the p orbitals of the last element."""
        points = "".join(format_tag("set", format_rows("r", point)) for point in self.states)
        text = format_tag(
            "eigenvalues",
            format_tag("array", format_tag("set", format_tag("set", points, comment="spin 1"))),
        )
        top_ev = self.states[..., 0][self.states[..., 1] > 0].max()
        curve = format_tag(
            "set", format_rows("r", [[-20, 0, 0], [top_ev, 0, 1], [30, 0, 1]]), comment="spin 1"
        )
        total = format_tag("total", format_tag("array", format_tag("set", curve)))
        text += format_tag("dos", format_tag("i", str(top_ev + 0.2), name="efermi"), total)
        if not self.incar.get("LORBIT"):
            return text
        weights = np.zeros((len(self.symbols), len(ORBITALS)))
        weights[np.array(self.symbols) == self.symbols[-1], 1:4] = 0.1
        bands = format_tag(
            "set", format_tag("set", format_rows("r", weights)) * self.states.shape[1]
        )
        spin = format_tag("set", bands * len(self.states), comment="spin1")
        fields = (format_tag("field", name) for name in ORBITALS)
        return text + format_tag("projected", format_tag("array", *fields, format_tag("set", spin)))
