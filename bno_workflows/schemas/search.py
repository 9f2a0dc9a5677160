"""Records of structure searches."""

from bno_workflows.schemas.base import Record, StructureDict

FILE_ORIGIN = "file"  # the origin of a candidate that was read from a file, not searched


class Candidate(Record):
    """A structure relaxed at a search's pressure."""

    structure: StructureDict
    enthalpy_ev: float
    origin: str
    starts: list[str] = []  # one key per independent start that relaxed to it
    hardness_gpa: float | None = None  # at zero pressure; set only with the hardness objective


class SearchState(Record):
    """The checkpoint of a search. Candidates are distinct and sorted best first."""

    generation: int = 0
    tried: int = 0  # number of structures evaluated
    finished: bool = False
    candidates: list[Candidate] = []
    tried_nets: list[str] = []  # keys of evaluated net decorations and atom-swapped structures
    origin_bests_ev: dict[str, float] = {}  # best enthalpy by operator
    visited: list[str] = []  # formulas evaluated by a variable-composition search
    progress: list[list[float]] = []  # evaluated count and best enthalpy, per generation
    chosen: int = 0  # index of the candidate selected as the sample


class ImportedSearch(SearchState):
    """One structure imported from an external search."""

    level: str
    pressure_gpa: float | None


class UspexStructure(Record):
    """A structure read from a USPEX results directory."""

    id: int
    formula: str
    enthalpy_ev_per_atom: float
    above_hull_ev_per_atom: float | None  # set only for variable-composition searches
    pressure_gpa: float | None
    origin: str
    structure: StructureDict

    def to_candidate(self) -> Candidate:
        return Candidate(
            structure=self.structure, enthalpy_ev=self.enthalpy_ev_per_atom, origin=self.origin
        )
