import numpy as np
import pytest
import spglib
from ase.build import bulk
from ase.calculators.emt import EMT
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure
from pymatgen.symmetry.groups import SpaceGroup

from bno_workflows import (
    BnoError,
    ExternalCalculator,
    Settings,
    evaluate_structures,
    search_composition,
)
from bno_workflows.calculators.mlip import MlipCalculator
from bno_workflows.calculators.relaxation import COARSE, EarlyTermination, relax_batch
from bno_workflows.composition.formula import parse_formula
from bno_workflows.config.settings import SearchSettings
from bno_workflows.errors import SetupError
from bno_workflows.schemas.search import Candidate, SearchState
from bno_workflows.search import evolution, operators
from bno_workflows.search.batch_fallback import calculate_with_fallback
from bno_workflows.search.candidate_selection import select_candidate
from bno_workflows.search.evolution import evolve_structures
from bno_workflows.search.fingerprint import compute_fingerprint, group_duplicates
from bno_workflows.search.net_decoration import NetDecorator
from bno_workflows.search.offspring import OffspringGenerator
from bno_workflows.search.population import Individual
from bno_workflows.search.random_symmetric import (
    generate_symmetric_crystal,
    get_primitive_operations,
)
from bno_workflows.search.variable_composition import evolve_compositions
from bno_workflows.structure.crystal import Crystal
from bno_workflows.structure.geometry import find_space_group
from bno_workflows.structure.neighbor_list import find_neighbors
from bno_workflows.structure.validation import satisfies_min_distances

SMALL_SEARCH = SearchSettings(structures=20, population=8, heredity=0.4, mutation=0.4, random=0.2)
ATOMIC_NUMBERS = st.lists(st.sampled_from([5, 6, 7, 8]), min_size=2, max_size=20).map(np.sort)


def test_primitive_operations_match_all_230_point_groups():
    for group in range(1, 231):
        rotations, _ = get_primitive_operations(group)
        expected = SpaceGroup.from_int_number(group)
        assert len(rotations) == len({op.rotation_matrix.astype(int).tobytes() for op in expected})
        assert spglib.get_pointgroup(rotations.astype("intc")) is not None


def test_random_structures_cover_many_space_groups():
    rng, numbers = np.random.default_rng(0), np.array(parse_formula("B4N4O4"))
    groups = [find_space_group(generate_symmetric_crystal(numbers, rng))[1] for _ in range(60)]
    assert groups.count(1) < 6
    assert len(set(groups)) > 20


@given(ATOMIC_NUMBERS, st.integers(0, 10**6))
def test_generators_and_operators_preserve_atomic_numbers(numbers, seed):
    rng = np.random.default_rng(seed)
    first_parent, second_parent = (
        generate_symmetric_crystal(numbers, rng),
        generate_symmetric_crystal(numbers, rng),
    )
    assert satisfies_min_distances(first_parent)
    offspring = [
        operators.apply_heredity(first_parent, second_parent, rng),
        operators.mutate_strain(first_parent, rng),
        operators.mutate_soft_mode(first_parent, rng),
    ]
    if len(set(numbers)) > 1:
        offspring.append(operators.swap_atoms(first_parent, rng))
    for crystal in first_parent, *offspring:
        assert crystal.numbers.tolist() == numbers.tolist()
        assert np.isfinite(crystal.positions_a).all()
        assert 0.5 < crystal.volume_a3 / first_parent.volume_a3 < 2


def test_net_decoration_avoids_high_energy_bonds(calculator):
    rng, numbers = np.random.default_rng(0), np.array(parse_formula("B4N2O3"))
    decorator, mixed_bond_fractions = NetDecorator(calculator, numbers, rng), []
    for crystal in (decorator.generate_crystal(rng) for _ in range(20)):
        neighbors = find_neighbors(crystal.cell_a[None], crystal.positions_a[None], 1.8)
        assert neighbors.counts.max() == 4
        assert neighbors.counts.sum() == 4 * 9 - 4  # one vacancy
        bonded = np.arange(32) < neighbors.counts[:, None]
        mixed = (numbers[:, None] == 5) != (numbers[neighbors.indices] == 5)
        mixed_bond_fractions.append(mixed[bonded].mean())
    assert np.mean(mixed_bond_fractions) > 0.85  # random decorations have 0.56


def test_fingerprint_is_cell_invariant_and_distinguishes_stackings():
    cubic, other_cell = bulk("BN", "zincblende", 3.62), bulk("BN", "zincblende", 3.62, cubic=True)
    other_cell.rotate(30, "x", rotate_cell=True)
    other_cell.rattle(0.005)
    structures = cubic, other_cell[::-1], bulk("BN", "wurtzite", 2.56)
    fingerprints = [compute_fingerprint(Crystal.from_ase(atoms)) for atoms in structures]
    assert list(group_duplicates([0.001, 0, 0.002], fingerprints)) == [1, 2]


def test_search_is_deterministic_and_resumable(calculator):
    def run_evolution(seed, start=None):
        return list(evolve_structures(calculator, "B3NO3", SMALL_SEARCH, [seed], start))

    states = run_evolution(1)
    assert [state.tried for state in states] == [8, 16, 20, 20]
    for index, state in enumerate(states):
        stored = SearchState.model_validate_json(state.model_dump_json())
        assert run_evolution(1, stored) == states[index + 1 :]
    assert run_evolution(2) != states


@pytest.mark.parametrize("net_share", [0.0, 1.0])
def test_single_generator_finds_diamond(net_share):
    search = {"structures": 60, "population": 20, "repeats": 1, "net_share": net_share}
    changes = {"search": search | {"pressure_gpa": 30}, "properties": {"phonons": "none"}}
    results = search_composition("C4", Settings().updated(changes))
    assert results[0].space_group == "Fd-3m"
    enthalpies = [result.search_enthalpy_ev for result in results]
    assert enthalpies == sorted(enthalpies)
    networks = [Structure.from_dict(r.structure) for r in results if r.dimensionality == 3]
    assert len(StructureMatcher().group_structures(networks)) == len(networks)


def test_search_finds_published_superhard_vacancy_compound():
    best, *_ = search_composition("B7N5O3", Settings().updated({"search": {"repeats": 1}}), top=1)
    assert best.discovery
    assert best.cohesive_energy_ev > 6.904
    assert best.hardness_gpa == pytest.approx(47, abs=5)


def test_search_tolerates_calculator_errors_for_some_structures():
    class FailingEmt(EMT):
        failure_count = 0

        def calculate(self, atoms, *arguments):
            if int(1e6 * abs(atoms.positions).sum()) % 30 == 0:
                self.failure_count += 1
                raise RuntimeError("isolated atom")
            super().calculate(atoms, *arguments)

    emt = FailingEmt()
    *_, final_state = evolve_structures(ExternalCalculator(emt), "Cu2", SMALL_SEARCH, [0])
    assert emt.failure_count
    assert Crystal.from_dict(final_state.candidates[0].structure).volume_a3 == pytest.approx(
        21, abs=1
    )


def test_batch_fallback_preserves_safety_margin_of_each_start(calculator, monkeypatch):
    margins_ev = set()

    def relax_single_structure(calculator, crystals, *arguments, symmetries, **options):
        if len(crystals) > 1:
            raise RuntimeError("batch failed")
        margins_ev.update(options["early_termination"].safety_margins_ev[: len(crystals)])
        return relax_batch(calculator, crystals, *arguments, symmetries=symmetries, **options)

    monkeypatch.setattr(evolution, "relax_batch", relax_single_structure)
    settings = SearchSettings(structures=8, population=8, net_share=0.5)
    next(evolve_structures(calculator, "B2N2", settings, [0]))
    assert margins_ev == {evolution.NET_SAFETY_MARGIN_EV, evolution.SAFETY_MARGIN_EV}


@pytest.mark.parametrize("error_class", [SetupError, MemoryError])
@pytest.mark.parametrize("failing_slice", [slice(3), slice(1, 2)])
def test_batch_fallback_propagates_fatal_errors(error_class, failing_slice):
    def calculate(indices):
        if indices == failing_slice:
            raise error_class
        if indices == slice(3):
            raise RuntimeError("batch failed")
        return [0.0]

    with pytest.raises(error_class):
        calculate_with_fallback(calculate, 3, require_result=False)


@pytest.mark.parametrize("error_class", [SetupError, MemoryError])
def test_symmetry_breaking_propagates_fatal_errors(calculator, monkeypatch, error_class):
    batches = []

    def fail_after_first_batch(calculator, crystals, *arguments, **options):
        batches.append(crystals)
        if len(batches) > 1:
            raise error_class
        return relax_batch(calculator, crystals, *arguments, **options)

    monkeypatch.setattr(evolution, "relax_batch", fail_after_first_batch)
    settings = SearchSettings(structures=4, population=4, net_share=0)
    with pytest.raises(error_class):
        next(evolve_structures(calculator, "B2N2", settings, [0]))


def test_spurious_minimum_does_not_terminate_other_relaxations():
    class SpuriousMinimumCalculator(MlipCalculator):
        def evaluate_batch(self, numbers, cells_a, *arguments):
            evaluation = super().evaluate_batch(numbers, cells_a, *arguments)
            evaluation.energies_ev[np.abs(np.linalg.det(cells_a)) > 400] -= 100
            return evaluation

    def get_best_enthalpy_ev(seeds):
        settings = SearchSettings(structures=4, population=4, net_share=1)
        states = evolve_structures(SpuriousMinimumCalculator(), "B3N2O", settings, [0], seeds=seeds)
        return next(states).candidates[0].enthalpy_ev

    coordinates = np.linspace([0, 0, 0], [0.8, 0.8, 0.8], 6)
    spurious = Crystal.from_fractional_coordinates(
        parse_formula("B3N2O"), 8 * np.eye(3), coordinates
    )
    assert get_best_enthalpy_ev([spurious]) == pytest.approx(get_best_enthalpy_ev([]), abs=1e-3)


@pytest.mark.parametrize("top", [0, -1, 1.5])
def test_search_composition_rejects_invalid_top(top):
    with pytest.raises(BnoError, match=f"top must be an integer of at least 1, got {top}"):
        search_composition("BN", top=top)


def test_evaluate_structures_accepts_single_item(phases, tmp_path):
    crystal, path = phases["c-BN"], tmp_path / "POSCAR"
    crystal.to_ase().write(path)
    settings = Settings().updated({"properties": {"phonons": "none"}})
    for structure in str(path), path, crystal.to_ase(), crystal.to_pymatgen():
        assert [result.space_group for result in evaluate_structures(structure, settings)] == [
            "F-43m"
        ]


def test_early_termination_saves_steps_and_preserves_best_structure(calculator):
    numbers, rng = np.array(parse_formula("B5N3O3")), np.random.default_rng(0)
    decorator = NetDecorator(calculator, numbers, rng)
    starts = [decorator.generate_crystal(rng) for _ in range(15)] + [
        generate_symmetric_crystal(numbers, rng) for _ in range(15)
    ]
    complete = relax_batch(calculator, starts, 15, COARSE)
    lowest_ev = min(result.enthalpy_ev for result in complete)
    for cutoff_ev, window_ev in (lowest_ev + 0.1, np.inf), (np.inf, 0.1):
        termination = EarlyTermination(cutoff_ev, np.inf, window_ev, np.full(len(starts), 0.8))
        terminated = relax_batch(calculator, starts, 15, COARSE, early_termination=termination)
        assert min(result.enthalpy_ev for result in terminated) == pytest.approx(
            lowest_ev, abs=1e-4
        )
        assert (
            sum(result.converged for result in terminated)
            < sum(result.converged for result in complete) - 5
        )


def test_symmetric_best_individual_is_atom_swapped_once(calculator, phases):
    best, rng = phases["B4C"].sort_by_element()[0], np.random.default_rng(0)
    generator = OffspringGenerator(calculator, best.numbers, SearchSettings(), SearchState(), rng)
    assert not generator.generate_offspring([Individual(best, -6.0, "net")], 0, rng)
    offspring = generator.generate_offspring([Individual(best, -6.0, "symmetry")], 0, rng)
    displacements_a = [
        np.linalg.norm(c.crystal.positions_a - best.positions_a, axis=1) for c in offspring
    ]
    assert len(offspring) > 3
    assert {(lengths_a > 1).sum() for lengths_a in displacements_a} == {2}
    assert not generator.generate_offspring([Individual(best, -6.0, "symmetry")], 0, rng)


def test_large_cell_is_seeded_from_smaller_cell_and_stops_when_confirmed(calculator):
    *_, final_state = evolve_structures(
        calculator, "B10N10", SearchSettings(population=10, structures=100), [0]
    )
    assert final_state.tried < 100
    assert find_space_group(Crystal.from_dict(final_state.candidates[0].structure))[0] == "F-43m"


def test_select_candidate_returns_lowest_discovery_candidate(calculator, phases):
    def select_index(*enthalpies_ev):
        crystals = phases["h-BN"], phases["c-BN"]
        pairs = zip(crystals, enthalpies_ev, strict=True)
        candidates = [
            Candidate(structure=c.as_dict(), enthalpy_ev=ev, origin="") for c, ev in pairs
        ]
        return select_candidate(calculator, SearchState(candidates=candidates), Settings())

    assert (select_index(-8, -7.95), select_index(-8, -7.8)) == (1, 0)


def test_hardness_objective_returns_pareto_front():
    search = {"objective": "hardness", "structures": 42, "population": 21, "repeats": 1}
    settings = Settings().updated({"search": search, "properties": {"phonons": "none"}})
    front = search_composition("B6N4O3", settings)
    assert len(front) > 1
    assert (np.diff([result.search_enthalpy_ev for result in front]) > 0).all()
    assert (np.diff([result.hardness_gpa for result in front]) > 0).all()


def test_variable_composition_search_finds_compound_and_resumes(calculator):
    changes = {
        "space": {"elements": ["B", "N"], "min_atoms": 2, "max_atoms": 6},
        "search": {"population": 8, "variable_structures": 80},
        "properties": {"phonons": "none"},
    }
    settings = Settings().updated(changes)
    states = list(evolve_compositions(calculator, settings, [0, 1], SearchState()))
    assert list(evolve_compositions(calculator, settings, [0, 1], states[3])) == states[4:]
    results = search_composition("n-b", settings)
    assert len({result.reduced_formula for result in results}) == len(results) > 2
    assert ("BN", 3) in [(result.reduced_formula, result.dimensionality) for result in results[:2]]


@given(ATOMIC_NUMBERS, ATOMIC_NUMBERS, st.integers(0, 999))
def test_transmute_atoms_returns_requested_atomic_numbers(parent_numbers, numbers, seed):
    rng = np.random.default_rng(seed)
    transmuted = operators.transmute_atoms(
        generate_symmetric_crystal(parent_numbers, rng), numbers, rng
    )
    assert transmuted.numbers.tolist() == numbers.tolist()
    assert np.isfinite(transmuted.positions_a).all()


def test_default_results_include_lowest_network(phases, monkeypatch):
    crystals = [phases["h-BN"]] * 6 + [phases["c-BN"]] * 2
    candidates = [
        Candidate(structure=crystal.as_dict(), enthalpy_ev=0.01 * rank, origin="seed")
        for rank, crystal in enumerate(crystals)
    ]
    monkeypatch.setattr(
        "bno_workflows.api.standalone.run_search", lambda *_: [SearchState(candidates=candidates)]
    )
    settings = Settings().updated({"properties": {"phonons": "none"}})
    assert [r.dimensionality for r in search_composition("B2N2", settings)] == [2] * 5 + [3]
    assert len(search_composition("B2N2", settings, top=2)) == 2
