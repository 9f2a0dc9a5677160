"""`USPEX`: a random search that relaxes through the command and the files that it is given.

With -r it is 10.x, and returns after each generation. Otherwise it is 25, and runs to the end.
"""

import os
import re
import subprocess
import sys
import time
import zlib
from pathlib import Path

from client import send_request

ADDRESS, CLASSIC = sys.argv[1], sys.argv[2:] == ["-r"]
FAULT = os.environ.get("FAKE_FAULT", "")
LINES = Path("INPUT.txt").read_text().splitlines()
FRACTIONS = "fracGene", "fracRand", "fracTopRand", "fracAtomsMut", "fracLatMut", "fracPerm"
CLASSIC_HEADER = """\
Gen   ID    Origin   Composition    Enthalpy   Volume  Density   Fitness   KPOINTS  SYMM  Q_entr
                                      (eV)     (A^3)  (g/cm^3)
"""
NEW_HEADER = "generation number num_atoms_all energy cell_volume space_group origin parents\n"


def find_line(keyword):
    """Return the first line that contains the keyword anywhere, as USPEX does."""
    return next(i for i, line in enumerate(LINES) if keyword.lower() in line.lower())


def read_scalar(keyword):
    return float(LINES[find_line(keyword)].split(":")[0])


def read_block(keyword, end_tag):
    return LINES[find_line(keyword) + 1 : find_line(end_tag)]


ELEMENTS = read_block("atomType", "EndAtomType")[0].split()
SPECIES = [list(map(int, row.split())) for row in read_block("numSpecies", "EndNumSpecies")]
COMMANDS = read_block("commandExecutable", "EndExecutable")
VARIABLE = read_scalar("calculationType") == 301


def check_inputs():
    fractions = [
        read_scalar(name) for name in ([*FRACTIONS, "fracTrans"] if VARIABLE else FRACTIONS)
    ]
    assert abs(sum(fractions) - 1) < 0.001, "the fractions would be rescaled"
    assert read_scalar("stopCrit") == read_scalar("numGenerations") and read_scalar("AutoFrac") == 0
    assert read_scalar("whichCluster") == (0 if CLASSIC else -1)
    assert len(SPECIES) == (len(ELEMENTS) if VARIABLE else 1) and (VARIABLE or all(SPECIES[0]))
    resolutions = read_block("KresolStart", "Kresolend")[0].split()
    assert (
        len(COMMANDS) == len(resolutions) == len(read_block("abinitioCode", "ENDabinit")[0].split())
    )
    assert min(map(float, resolutions)) > 0.02, "thin cells would be discarded"


def generate_poscar(number):
    seeds = Path("Seeds/POSCARS")
    if seeds.exists():
        first, *rest = re.split(r"(?m)^(?=[A-Z][a-z]?\d.*\n1\.0\n)", seeds.read_text())[1:]
        if rest:
            seeds.write_text("".join(rest))
        else:
            seeds.rename("Seeds/POSCARS_1")
        return "Seeds", first
    counts = SPECIES[0]
    if VARIABLE:
        atoms = int(read_scalar("maxAt"))
        counts = [number % (atoms + 1), atoms - number % (atoms + 1)]
    formula = "".join(f"{e}{n}" for e, n in zip(ELEMENTS, counts, strict=False) if n)
    seed = [zlib.crc32(Path.cwd().name.encode()), number]
    return "Random", send_request(ADDRESS, formula=formula, seed=seed)["POSCAR"]


def relax_poscar(number, poscar):
    for stage, command in enumerate(COMMANDS, 1):
        directory = Path("CalcFold1" if CLASSIC else f"Calculation/Calcfold_{number}_{stage}")
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "OSZICAR").unlink(missing_ok=True)
        pressure = f"PSTRESS={10 * read_scalar('ExternalPressure')}\n"
        (directory / "INCAR").write_text(Path(f"Specific/INCAR_{stage}").read_text() + pressure)
        (directory / "POSCAR").write_text(poscar)
        (directory / "KPOINTS").write_text("EA\n0\nGamma\n2 2 2\n")
        present = poscar.splitlines()[5].split()
        potcars = (Path(f"Specific/POTCAR_{element}").read_text() for element in present)
        (directory / "POTCAR").write_text("".join(potcars))
        subprocess.run(command, shell=True, cwd=directory, check=False)
        if not (directory / "OSZICAR").exists():
            return None
        poscar = (directory / "CONTCAR").read_text()
    return float(re.findall(r"F= (\S+)", (directory / "OSZICAR").read_text())[-1]), poscar


def run_generation(generation, results):
    population, rows, poscars = int(read_scalar("populationSize")), "", ""
    for number in range((generation - 1) * population + 1, generation * population + 1):
        origin, poscar = generate_poscar(number)
        if outcome := relax_poscar(number, poscar):
            enthalpy, (_, *lines) = outcome[0], outcome[1].splitlines()
            counts_by_element = dict(zip(lines[4].split(), lines[5].split(), strict=True))
            counts = [counts_by_element.get(element, "0") for element in ELEMENTS]
            if CLASSIC:
                rows += f"{generation:3} {number:4} {origin:^12}[  {'  '.join(counts)}  ] "
                rows += f"{enthalpy:9.3f}  40.000  3.000 {enthalpy:9.3f}  [ 2  2  2]   1  0.115\n"
                title = f"EA{number}  4.000  4.000  4.000 90.00 90.00 90.00 Sym.group:    1"
            else:
                rows += f"{generation} {number} [{', '.join(counts)}] {enthalpy:.3f} "
                rows += f"40.000 1 {origin} []\n"
                title = f"number={number}, energy={enthalpy}"
            coordinates = [" ".join(line.split()[:3]) for line in lines[7:]]
            poscars += "\n".join([title, *lines[:6], "Direct", *coordinates]) + "\n"
    for name, text in ("gatheredPOSCARS", poscars), ("Individuals", rows):
        with (results / name).open("a") as file:
            file.write(text)


def main():
    if Path("USPEX_IS_DONE").exists():
        return
    if Path("still_running").exists():
        Path("NOT_YET").touch()
        return
    check_inputs()
    state, last = Path("Current_POP.mat"), int(read_scalar("numGenerations"))
    done = int(state.read_text()) if state.exists() else 0
    results = Path("results1" if CLASSIC else f"results{len(list(Path().glob('results*'))) + 1}")
    if not results.exists():
        results.mkdir()
        (results / "Individuals").write_text(CLASSIC_HEADER if CLASSIC else NEW_HEADER)
    if CLASSIC:
        Path("still_running").touch()
    for generation in range(done + 1, (min(done + 1, last) if CLASSIC else last) + 1):
        if generation == 2 and FAULT == "crash":
            print("Error using Start (line 12): out of memory")
            sys.exit(0 if CLASSIC else 1)
        while generation == 2 and FAULT == "hang":
            time.sleep(1)
        run_generation(generation, results)
        done = generation
        state.write_text(str(done))
    if CLASSIC:
        if done == last:
            Path("USPEX_IS_DONE").write_text("1")
        Path("still_running").unlink()


main()
