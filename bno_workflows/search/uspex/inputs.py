"""Write INPUT.txt, Specific/ and Seeds/.

USPEX reads the first line that contains a keyword, so INPUT.txt has no comments or full paths.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from ase.data import chemical_symbols
from pymatgen.io.vasp import Incar, Poscar

from bno_workflows.calculators.vasp import inputs as vasp_inputs
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import Settings
from bno_workflows.config.worker_environment import WorkerEnvironment
from bno_workflows.search.seeds import select_seeds, select_system_seeds
from bno_workflows.search.uspex.vasp_relay import CLIENT_SCRIPT_NAME
from bno_workflows.utils.files import write_atomically

FIRST_GENERATION_COMPOSITION_COUNT = 30


def write_inputs(
    directory: Path, formula: str | None, settings: Settings, environment: WorkerEnvironment
) -> None:
    """Write the inputs for `formula`, or for a variable-composition search if it is None.

    They are rewritten on resuming, so that changes to the worker environment take effect.
    """
    vasp = settings.search_calculator.vasp
    assert vasp
    numbers = parse_formula(formula) if formula else []
    counts = Counter(chemical_symbols[z] for z in numbers)
    elements = list(counts or settings.space.elements)
    files = {}
    potcars = vasp_inputs.load_potcars(vasp, environment, elements)
    for element, potcar in zip(elements, potcars, strict=True):
        files[f"Specific/POTCAR_{element}"] = str(potcar)
    for stage, incar_overrides in enumerate(vasp_inputs.SEARCH_STAGES, 1):
        tags = vasp_inputs.build_incar_tags(vasp, "search", incar_overrides)
        tags |= vasp_inputs.get_parallel_tags(environment, "search")
        files[f"Specific/INCAR_{stage}"] = Incar(tags).get_str().rstrip() + "\n"  # PSTRESS follows
    if not (directory / "INPUT.txt").exists():  # USPEX removes the seeds after reading them
        paths = settings.search.seeds
        seeds = select_seeds(numbers, paths) if formula else select_system_seeds(settings)
        if poscars := [Poscar(seed.to_pymatgen()).get_str() for seed in seeds]:
            files["Seeds/POSCARS"] = "".join(poscars)
    files["INPUT.txt"] = format_input_file(elements, list(counts.values()), settings, environment)
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        write_atomically(directory / name, text.encode())


def format_input_file(
    elements: Sequence[str],
    counts: Sequence[int],
    settings: Settings,
    environment: WorkerEnvironment,
) -> str:
    """Format INPUT.txt. Empty `counts` select a variable-composition search."""
    search, uspex = settings.search, settings.search.uspex
    assert uspex
    generation_count = ceil(search.structures / search.population)
    mutations = ["fracAtomsMut", "fracLatMut"]
    if len(elements) > 1:
        mutations.append("fracPerm")
    if not counts:
        mutations.append("fracTrans")
    scalars: dict[str, object] = {
        "calculationMethod": "USPEX",
        "calculationType": 300 if counts else 301,
        "ExternalPressure": search.pressure_gpa,
        "populationSize": search.population,
        "initialPopSize": search.population,
        "numGenerations": generation_count,
        "stopCrit": generation_count,  # otherwise it stops before the budget is used
        "AutoFrac": 0,
        "fracGene": search.heredity,
        "fracRand": search.random,
        "fracTopRand": 0,
        "fracPerm": 0,
        **dict.fromkeys(mutations, round(search.mutation / len(mutations), 4)),
        "whichCluster": 0 if uspex.version == 10 else -1,
        "numParallelCalcs": 1,
    }
    if uspex.version == 25:
        scalars["coresPerJob"] = int(environment.get_core_count())
    if not counts:
        scalars |= {"minAt": settings.space.min_atoms, "maxAt": settings.space.max_atoms}
        scalars["firstGeneMax"] = FIRST_GENERATION_COMPOSITION_COUNT
    keywords_by_lowercase = {keyword.lower(): keyword for keyword in scalars}
    scalars |= {
        keywords_by_lowercase.get(key.lower(), key): value for key, value in uspex.input.items()
    }

    elemental_blocks = [[int(row == column) for column in elements] for row in elements]
    stage_count = len(uspex.k_resolutions)
    script = ("../" if uspex.version == 10 else "../../") + CLIENT_SCRIPT_NAME
    blocks: dict[tuple[str, str], Sequence[Sequence[object]]] = {
        ("atomType", "EndAtomType"): [elements],
        ("numSpecies", "EndNumSpecies"): [counts] if counts else elemental_blocks,
        ("abinitioCode", "ENDabinit"): [[1] * stage_count],
        ("KresolStart", "Kresolend"): [uspex.k_resolutions],
        ("commandExecutable", "EndExecutable"): [["sh", script]] * stage_count,
    }
    lines = ["PARAMETERS EVOLUTIONARY ALGORITHM"]
    lines += [f"{value} : {keyword}" for keyword, value in scalars.items()]
    for (start_tag, end_tag), rows in blocks.items():
        lines += ["", f"% {start_tag}", *(" ".join(map(str, row)) for row in rows), f"% {end_tag}"]
    return "\n".join(lines) + "\n"
