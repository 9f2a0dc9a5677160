"""The server that calculates for the fake programs."""

import json
import socketserver
import sys
import traceback
from contextlib import suppress

import numpy as np
from pymatgen.io.vasp import Poscar

from bno_workflows.composition.formula import parse_formula
from bno_workflows.search.net_decoration import NetDecorator
from bno_workflows.search.random_symmetric import generate_symmetric_crystal
from fakes.vasp import POTENTIAL, run_vasp


def generate_structure(formula, seed):
    numbers, rng = np.array(parse_formula(formula)), np.random.default_rng(seed)
    if seed[-1] % 2:
        crystal = NetDecorator(POTENTIAL, numbers, rng).generate_crystal(rng)
    else:
        crystal = generate_symmetric_crystal(numbers, rng)
    return {"POSCAR": Poscar(crystal.sort_by_element()[0].to_pymatgen()).get_str()}


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ValueError, OSError):  # the client was killed
            request = json.loads(self.rfile.readline())
            try:
                response = (run_vasp if "files" in request else generate_structure)(**request)
            except Exception:
                response = {"error": traceback.format_exc()}
            self.wfile.write(json.dumps(response).encode())


if __name__ == "__main__":
    socketserver.UnixStreamServer(sys.argv[1], Handler).serve_forever()
