import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from bno_workflows import BnoError, Settings, load_settings
from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.config.settings import (
    MUTABLE_SETTINGS,
    CalculatorSettings,
    FireworkSettings,
    GpawSettings,
)

GPAW = CalculatorSettings(gpaw=GpawSettings())


def test_paper_preset_matches_the_paper():
    paper = load_settings("paper")
    search, learning = paper.search, paper.learning
    assert (search.repeats * search.structures, search.pressure_gpa) == (1200, 15)
    assert (search.heredity, search.mutation, search.random) == (0.5, 0.3, 0.2)
    assert (learning.trees, learning.max_depth, learning.folds) == (100, 6, 10)
    assert len(paper.space.get_initial_formulas()) == 28
    assert sum(len(set(parse_formula(f))) == 3 for f in paper.space.get_allowed_formulas()) == 461


def test_default_preset_equals_the_model_defaults():
    assert load_settings("default") == Settings()


def test_exclude_removes_every_multiple_of_a_formula():
    full = Settings().space
    reduced = Settings().updated({"space": {"exclude": ["N2B2"]}}).space
    assert set(full.get_initial_formulas()) - set(reduced.get_initial_formulas()) == {"B6N6"}
    assert set(full.get_allowed_formulas()) - set(reduced.get_allowed_formulas()) == {
        f"B{n}N{n}" for n in range(5, 10)
    }


def test_file_with_bom_and_crlf_overrides_a_preset(tmp_path):
    text = "preset: quick\n\nspace:\n  elements: [O, N, C]\nsearch:\n  pressure_gpa: 1e1\n"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    settings = load_settings(tmp_path / "mine.yaml")
    assert load_settings("quick").list_differences(settings) == [
        "name was quick, is now mine",
        "space.elements was ['B', 'N', 'O'], is now ['C', 'N', 'O']",
        "search.pressure_gpa was 15.0, is now 10.0",
    ]


@pytest.mark.parametrize("elements", ["[b, c, N]", "B, C, N", "B-C-N", "[B C N]", "B; C; N"])
def test_letter_case_and_separators_do_not_matter(tmp_path, elements):
    text = f"Preset: Quick\nNAME: Mine\nSpace:\n  Elements: {elements}\n  exclude: BN, B4 C\n"
    text += "search: {Objective: Hardness, adapt: No}\n"
    text += "Calculator: {VASP: {Potcar_Set: pbe_64, potcars: {B: B_h}}}"
    (tmp_path / "mine.yaml").write_text(text)
    expected = {
        "name": "Mine",
        "space": {"elements": ["B", "C", "N"], "exclude": ["BN", "B4 C"]},
        "search": {"objective": "hardness", "adapt": False},
        "calculator": {"vasp": {"potcar_set": "PBE_64", "potcars": {"B": "B_h"}}},
    }
    assert load_settings(tmp_path / "mine.yaml") == load_settings("quick").updated(expected)


@pytest.mark.parametrize("value", ["gpaw", "GPAW", "{gpaw: }", "{gpaw: {}}"])
def test_gpaw_shorthand_selects_gpaw_except_for_searches(tmp_path, value):
    (tmp_path / "mine.yaml").write_text(f"calculator: {value}\nverify: Cheap")
    settings = load_settings(tmp_path / "mine.yaml")
    assert settings.calculator == settings.verify_calculator
    assert (settings.calculator.gpaw.cutoff_ev, settings.verify.depth) == (800, "cheap")
    assert settings.search_calculator == Settings().calculator


def load_text(directory, text):
    (directory / "settings.yaml").write_text(text)
    return load_settings(directory / "settings.yaml")


def test_calculator_of_a_file_replaces_that_of_its_preset(tmp_path):
    assert load_text(tmp_path, "preset: vasp\ncalculator: gpaw").calculator == GPAW
    text = "preset: vasp-finalists\nverify: {calculator: gpaw}"
    assert load_text(tmp_path, text).verify_calculator == GPAW


@pytest.mark.parametrize("section", [None, "search", "verify"])
def test_updated_replaces_another_calculator_and_merges_the_same(section):
    def apply_calculators(*calculators):
        settings = Settings()
        for calculator in calculators:
            changes = {"calculator": calculator}
            settings = settings.updated({section: changes} if section else changes)
        return (getattr(settings, section) if section else settings).calculator

    first = {"ase": "a.First", "arguments": {"x": 1}, "atom_energies_ev": "calculate"}
    for second in {"potential": "b.npz"}, {"ase": "b.Second"}:
        assert apply_calculators(first, second) == apply_calculators(second)
        assert apply_calculators(second, first) == apply_calculators(first)
    merged = apply_calculators(first, {"ase": "a.First", "arguments": {"y": 2}})
    assert (merged.arguments, merged.atom_energies_ev) == ({"x": 1, "y": 2}, "calculate")


@pytest.mark.parametrize("value", ["phases/a.cif", "[phases/a.cif]"])
def test_structure_paths_are_relative_to_the_settings_file(tmp_path, value):
    text = f"search: {{seeds: {value}}}\ndiscovery: {{known_phases: {value}}}"
    settings = load_text(tmp_path, text)
    assert settings.discovery.known_phases == settings.search.seeds == (tmp_path / "phases/a.cif",)


def test_fireworks_ignores_the_case_of_steps_and_fields_only(tmp_path):
    text = "FireWorks: {Relax: {Priority: 3, TAGS: [BigMem], QueueAdapter: {Gpu-Bind: Closest}}}"
    expected = FireworkSettings(priority=3, tags=("BigMem",), queueadapter={"Gpu-Bind": "Closest"})
    assert load_text(tmp_path, text).fireworks == {"relax": expected}


@pytest.mark.parametrize("text", ["fireworks: {search: {priority: 2}}", "fireworks:", "seed: 0"])
def test_step_that_is_removed_from_a_file_is_removed_from_stored_settings(tmp_path, text):
    stored = load_text(tmp_path, "fireworks: {search: {tags: [old]}, relax: {priority: 1}}")
    edited = load_text(tmp_path, text)
    assert stored.list_differences(edited) == []
    assert stored.updated(edited.model_dump(include=MUTABLE_SETTINGS)) == edited


def test_aliases_of_ordinary_size_are_accepted(tmp_path):
    settings = load_text(tmp_path, "fireworks: {relax: &big {priority: 1}, phonon: *big}")
    assert settings.fireworks["phonon"].priority == 1


def build_nested_aliases(template):
    """Return ten lines that expand to 10^9 values."""
    lines = ["a0: &a0 {x: 1}"]
    for level in range(1, 10):
        aliases = ", ".join([f"*a{level - 1}"] * 10)
        lines.append(f"a{level}: &a{level} {template.format(aliases)}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("serach: {}", "unknown key serach"),
        ("search: {presure_gpa: 3}", "unknown key search.presure_gpa"),
        ("search: {1: 3}", "unknown key search.1"),
        ("search: {pressure_gpa: .nan}", "search.pressure_gpa"),
        ("search: {structures: true}", "search.structures"),
        ("search: {heredity: 0.9}", "add up to 1"),
        ("seed: 1\nseed: 2", "line 2: found duplicate key"),
        ("space: {elements: [B, Xx]}", "Xx is not an element"),
        ("space: {min_atoms: 30}", r"min_atoms \(30\) exceeds max_atoms \(19\)"),
        ("calculator: {arguments: {a: 1}}", "require `ase`"),
        ("search: {calculator: gpaw}", "too slow to search with"),
        ("calculator: {gpaw: {}, ase: a.b}", "only one of"),
        ("space: {exclude: [CO2]}", "CO2 has C"),
        ("space: {exclude: [b2o3]}", "not a formula"),
        ("seed: 1\nSeed: 2", "the same key"),
        ("verify: thorough", "verify.depth"),
        ("verify: {depth: cheap, phonons: true}", "requires depth `full`, not `cheap`"),
        ("preset: fast", "default, paper, quick"),
        ("preset:", "default, paper, quick"),
        ("- a list", "key: value"),
        ("", "key: value"),
        ("seed: [1", "line 1"),
        ("seed: -1", r"seed: .* \(got -1\)"),
        ("calculator: espresso", r"`gpaw` or `vasp` .* \{ase: MODULE.CLASS\} .*'espresso'"),
        ("verify: {calculator: espresso}", "verify.calculator: choose `gpaw`"),
        ("fireworks: {serach: {}}", "fireworks.serach: Input should be 'all', 'search'"),
        ("fireworks: {relax: {}, Relax: {}}", "the same key"),
        ("a: &a [*a]", "aliases"),
        pytest.param(build_nested_aliases("[{}]"), "aliases", id="nested aliases"),
        pytest.param(build_nested_aliases("{{<<: [{}]}}"), "aliases", id="nested merges"),
        pytest.param(f"a: {'[' * 600}{']' * 600}", "more than 50 levels", id="deep nesting"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, text, message):
    with pytest.raises(BnoError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize("formula", ["B2N2O", "ON2B2", " B2 N2 O1 ", "BNBNO"])
def test_parse_formula_accepts_any_order_and_spacing(formula):
    assert format_formula(parse_formula(formula)) == "B2N2O"


@pytest.mark.parametrize("formula", ["", "b2n2", "B0N", "B1.5N", "Xx2", "X", "2BN", "B999999999"])
def test_malformed_formulas_are_rejected(formula):
    with pytest.raises(BnoError):
        parse_formula(formula)


def test_every_setting_is_documented_with_its_default():
    def iter_leaves(model, prefix=""):
        for name, value in model:
            if isinstance(value, BaseModel):
                yield from iter_leaves(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    documented = dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", page, re.MULTILINE))
    for key, value in iter_leaves(Settings()):
        assert key in documented
        if type(value) in (int, float):
            assert float(documented[key]) == value, key
