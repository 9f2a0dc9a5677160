"""Known phases are recognized by structure, and are not discoveries."""

import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal as build_crystal

import bno_workflows as bno
from bno_workflows.learning.acquisition import decide_next_round
from bno_workflows.properties.known_phases import find_known_phase, load_known_phases
from bno_workflows.schemas.samples import Sample
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_space_group

POLYMORPH_SPACE_GROUPS = {
    "w-BN": "P6_3mc",
    "4H-BN": "P6_3mc",
    "6H-BN": "P6_3mc",
    "r-BN": "R3m",
    "bct-BN": "P4_2/mnm",
    "lonsdaleite": "P6_3/mmc",
    "4H-diamond": "P6_3/mmc",
    "6H-diamond": "P6_3/mmc",
    "rhombohedral-graphite": "R-3m",
    "bct-C4": "I4/mmm",
    "M-carbon": "C2/m",
    "Z-carbon": "Cmmm",
    "bc8-carbon": "Ia-3",
    "alpha-C3N4": "P31c",
    "beta-C3N4": "P6_3/m",
    "cubic-C3N4": "I-43d",
    "pseudocubic-C3N4": "P-43m",
    "gamma-B28": "Pnnm",
    "cg-N": "I2_13",
    "Pmm2-BC2N": "Pmm2",
    "P-4m2-BC2N": "P-4m2",
    "R3m-BC2N": "R3m",
    "P3m1-BC5": "P3m1",
    "P2221-BC2N": "P222_1",
}


def identify_atoms(atoms, paths=()):
    return find_known_phase(Crystal.from_ase(atoms), paths)


def build_polytype(sequence):
    columns = {"A": (0, 0), "B": (1 / 3, 2 / 3), "C": (2 / 3, 1 / 3)}
    coordinates = [
        (*columns[layer], (index + z) / len(sequence))
        for index, layer in enumerate(sequence)
        for z in (0, 0.75)
    ]
    cell = [2.55, 2.55, 2.09 * len(sequence), 90, 90, 120]
    return Atoms("BN" * len(sequence), scaled_positions=coordinates, cell=cell, pbc=True)


def build_vacancy_ordering():
    atoms = bulk("C", a=3.57, cubic=True) * (2, 2, 1)
    del atoms[0]
    return atoms


def test_polymorphs_have_their_published_space_groups(phases):
    polymorphs = [phase for phase in load_known_phases(()) if phase.name not in phases]
    actual = {phase.name: find_space_group(phase.crystal)[0] for phase in polymorphs}
    assert actual == POLYMORPH_SPACE_GROUPS


def test_each_phase_matches_itself_in_a_strained_and_perturbed_supercell():
    for phase in load_known_phases(()):
        atoms = phase.crystal.to_ase() * (1, 2, 1)
        atoms.set_cell(1.02 * atoms.cell.array, scale_atoms=True)
        atoms.rotate(40, (1, 2, 3), rotate_cell=True)
        atoms.translate([0.3, 0.7, 1.1])
        atoms.rattle(0.0005)
        assert identify_atoms(atoms[::-1]) == phase.name


def test_polytypes_and_vacancy_orderings_are_distinguished():
    sequences = "ABC", "AB", "ABCB", "ABCACB", "ABCBAB", "ABABCB", "ABCABACB"
    actual = [identify_atoms(build_polytype(sequence)) for sequence in sequences]
    assert actual == ["c-BN", "w-BN", "4H-BN", "6H-BN", None, None, None]
    assert identify_atoms(build_vacancy_ordering()) is None


def test_layered_phases_match_at_any_spacing_but_only_in_their_stacking():
    for c_a in 6.7, 8.8:
        cell = [2.46, 2.46, c_a, 90, 90, 120]
        bernal = build_crystal(
            "CC", [(0, 0, 0.25), (1 / 3, 2 / 3, 0.25)], spacegroup=194, cellpar=cell
        )
        assert identify_atoms(bernal) == "graphite"
        cell[2] /= 2
        eclipsed = build_crystal("C", [(1 / 3, 2 / 3, 0)], spacegroup=191, cellpar=cell)
        assert identify_atoms(eclipsed) is None


def test_user_file_adds_a_phase_under_its_name(tmp_path):
    atoms = build_vacancy_ordering()
    paths = [tmp_path / "my phase.cif", tmp_path / "c-BN.vasp"]
    atoms.write(paths[0])
    build_polytype("ABCBAB").write(paths[1])
    assert identify_atoms(atoms * (1, 1, 2), paths) == "my_phase"
    assert identify_atoms(build_polytype("ABCBAB"), paths) == "c-BN_2"


@pytest.mark.parametrize("content", [None, "not a structure"])
def test_invalid_file_is_rejected_before_a_campaign_starts(content, tmp_path):
    path = tmp_path / "phase.cif"
    if content:
        path.write_text(content)
    settings = bno.Settings().updated({"discovery": {"known_phases": [str(path)]}})
    with pytest.raises(bno.BnoError, match=r"discovery\.known_phases: .*phase\.cif"):
        bno.submit_campaign(settings, tmp_path / "campaign")
    assert not (tmp_path / "campaign").exists()


@pytest.mark.parametrize(("known_phase", "stops"), [(None, False), ("c-BN", True)])
def test_known_phase_does_not_prolong_a_campaign_without_phonons(known_phase, stops):
    changes = {"properties": {"phonons": "none"}, "learning": {"patience": 1, "max_rounds": 2}}
    values = {"elastically_stable": True, "cohesive_energy_ev": 7, "density_per_a3": 0.17}
    sample = Sample(
        formula="BN",
        reduced_formula="BN",
        level="",
        round=2,
        repeat=1,
        finalist=True,
        known_phase=known_phase,
        **values,
    )
    decision = decide_next_round([sample], {"BN"}, 2, bno.Settings().updated(changes))
    assert decision.stop_reason.startswith("no new discovery") == stops
