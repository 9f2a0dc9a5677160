"""Fakes of VASP and USPEX. They validate their inputs and write the real output formats.

Energies, forces and stresses are the bundled potential's; electronic states are synthetic. The
programs are thin clients of one server, so that a call does not load JAX.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

FAKES_DIRECTORY = Path(__file__).parent
ATOMS = {"B": (10.811, 3), "C": (12.011, 4), "N": (14.001, 5), "O": (16.0, 6)}  # mass, valence


def format_potcar(element):
    """Return a header without a dataset, which is all that pymatgen and the fake read."""
    mass, valence = ATOMS[element]
    return f"""  PAW_PBE {element} 01Jan2000
   {valence:.8f}
 parameters from PSCTR are:
   VRHFIN ={element}: s2p{valence - 2}
   LEXCH  = PE
   EATOM  =   100.0000 eV,    7.3499 Ry

   TITEL  = PAW_PBE {element} 01Jan2000
   LULTRA =        F    use ultrasoft PP ?
   POMASS =   {mass:.3f}; ZVAL   =    {valence:.3f}    mass and valenz
   ENMAX  =  400.000; ENMIN  =  300.000 eV
   LPAW   =        T    paw PP
 END of PSCTR-controll parameters
 fake
  0.0 0.0
 End of Dataset
"""


@contextmanager
def install_fakes(directory):
    """Yield a worker's `env` that selects the fakes."""
    for element in ATOMS:
        path = directory / "potcars/POT_GGA_PAW_PBE_54" / element / "POTCAR"
        path.parent.mkdir(parents=True)
        path.write_text(format_potcar(element))
    with (
        tempfile.TemporaryDirectory() as socket_directory
    ):  # a socket path is limited to about 100 bytes
        address = Path(socket_directory, "socket")
        for name, script in ("vasp_std", "client.py"), ("USPEX", "uspex.py"):
            command = f'exec "{sys.executable}" -S "{FAKES_DIRECTORY / script}" "{address}" "$@"'
            (directory / name).write_text(f"#!/bin/sh\n{command}\n")
            (directory / name).chmod(0o755)
        server = subprocess.Popen(
            [sys.executable, "-m", "fakes.server", address],
            env=os.environ | {"PYTHONPATH": str(FAKES_DIRECTORY.parent)},
        )
        try:
            while not address.exists():
                assert server.poll() is None
                time.sleep(0.05)
            yield {
                "vasp_cmd": str(directory / "vasp_std"),
                "uspex_cmd": str(directory / "USPEX"),
                "potcar_dir": str(directory / "potcars"),
            }
        finally:
            server.kill()
            server.wait()
