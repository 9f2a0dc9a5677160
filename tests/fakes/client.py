"""`vasp_std`. The variable FAKE_FAULT selects an error to inject."""

import json
import os
import socket
import sys
from pathlib import Path


def send_request(address, **request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps(request).encode() + b"\n")
        response = json.load(connection.makefile())
    if "error" in response:
        sys.exit(response["error"])
    return response


if __name__ == "__main__":
    names = [n for n in ("INCAR", "POSCAR", "POTCAR", "KPOINTS", "WAVECAR") if Path(n).exists()]
    input_files = {name: Path(name).read_text() for name in names}
    files = send_request(sys.argv[1], files=input_files, fault=os.environ.get("FAKE_FAULT", ""))
    print(files.pop("stdout"))
    status = files.pop("status", 0)
    for name, text in files.items():
        Path(name).write_text(text)
    sys.exit(status)
