"""Load settings from presets and YAML files, which may use shorthand and any letter case."""

import re
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from bno_workflows import data
from bno_workflows.config.settings import Settings
from bno_workflows.errors import BnoError

MAX_EXPANDED_SIZE = 500_000  # nodes plus characters
MAX_NESTING_DEPTH = 50
_BOOLEAN_LITERALS = {"yes": True, "on": True, "no": False, "off": False}


def get_preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(data.PRESETS.glob("*.yaml"))}


def load_settings(preset_or_file: str | Path = "default") -> Settings:
    """Load the settings of a preset or a YAML file.

    Parameters
    ----------
    preset_or_file
        A preset name such as "quick", or the path of a file. A file changes the defaults, or the
        preset that its `preset` key names. Paths in it are relative to its directory.

    Returns
    -------
    Settings
        The validated settings. `name` defaults to the stem of the file.

    Raises
    ------
    BnoError
        If the file is missing or malformed, or has an unknown key or an invalid value.
    """
    presets = get_preset_files()
    path = presets.get(str(preset_or_file), Path(preset_or_file))
    if not path.is_file():
        raise BnoError(f"{path} is neither a preset ({', '.join(presets)}) nor a file.")
    changes = _normalize_case(_read_mapping(path), Settings, path)
    base = Settings()
    if "preset" in changes:
        preset = changes.pop("preset")
        if str(preset).lower() not in presets:
            raise BnoError(f"{path}: preset must be one of {', '.join(presets)}, not {preset!r}.")
        base = load_settings(preset.lower())
    _expand_shorthand(changes, path.parent)
    return base.updated({"name": path.stem, **changes}, str(path))


def _read_mapping(path: Path) -> dict[Any, Any]:
    try:
        _check_expanded_size(YAML(typ="safe", pure=True).compose(path), path)
        document = YAML(typ="safe", pure=True).load(path)
    except YAMLError as error:
        cause = " ".join(str(getattr(error, "problem", error)).split())
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        raise BnoError(f"{location}: {cause}.") from error
    except RecursionError:
        raise BnoError(f"{path} is nested more than {MAX_NESTING_DEPTH} levels deep.") from None
    if not isinstance(document, dict):
        raise BnoError(f"{path} must contain settings as `key: value` lines.")
    return document


def _check_expanded_size(root: Node | None, path: Path) -> None:
    """Reject aliases that are recursive, or that expand a short file exponentially."""
    stack = [(root, 0)] if root else []
    size = 0
    while stack:
        node, depth = stack.pop()
        size += 1 + len(node.value)
        if size > MAX_EXPANDED_SIZE or depth > MAX_NESTING_DEPTH:
            raise BnoError(
                f"{path} exceeds {MAX_EXPANDED_SIZE} characters or {MAX_NESTING_DEPTH} levels of "
                "nesting when its YAML aliases (*name) are expanded."
            )
        if isinstance(node, MappingNode):
            stack += [(child, depth + 1) for pair in node.value for child in pair]
        elif isinstance(node, SequenceNode):
            stack += [(child, depth + 1) for child in node.value]


def _normalize_case(value: Any, annotation: Any, path: Path) -> Any:
    """Convert field names and literals to their declared case. User-defined names are kept."""
    is_union = get_origin(annotation) in (Union, UnionType)
    for option in get_args(annotation) if is_union else [annotation]:
        if isinstance(value, dict) and (annotations := _get_key_annotations(option)):
            items = {str(key).lower(): item for key, item in value.items()}
            if len(items) < len(value):
                raise BnoError(f"{path}: two of {', '.join(map(str, value))} are the same key.")
            return {
                key: _normalize_case(item, annotations.get(key), path)
                for key, item in items.items()
            }
        if isinstance(value, str) and get_origin(option) is Literal:
            literals = {str(literal).lower(): literal for literal in get_args(option)}
            return literals.get(value.lower(), value)
        if isinstance(value, str) and option is bool:
            return _BOOLEAN_LITERALS.get(value.lower(), value)
    return value


def _get_key_annotations(annotation: Any) -> dict[str, Any]:
    """Map each fixed key of a model, or of a dictionary with literal keys, to its value's type."""
    if hasattr(annotation, "model_fields"):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    if get_origin(annotation) is dict:
        key_type, value_type = get_args(annotation)
        if get_origin(key_type) is Literal:
            return dict.fromkeys(get_args(key_type), value_type)
    return {}


def _expand_shorthand(changes: dict[str, Any], directory: Path) -> None:
    """Expand the short forms in `changes`, and resolve its paths against `directory`."""
    if isinstance(changes.get("verify"), str):
        changes["verify"] = {"depth": changes["verify"].lower()}
    if "fireworks" in changes and changes["fireworks"] is None:  # every step has been deleted
        changes["fireworks"] = {}
    search = _get_section(changes, "search")
    if isinstance(search.get("uspex"), int):
        search["uspex"] = {"version": search["uspex"]}
    _resolve_path_list(search, "seeds", directory)
    _resolve_path_list(_get_section(changes, "discovery"), "known_phases", directory)
    _expand_space(_get_section(changes, "space"))
    for section in changes, search, _get_section(changes, "verify"):
        if "calculator" in section:
            section["calculator"] = _expand_calculator(section["calculator"], directory)


def _get_section(changes: dict[str, Any], name: str) -> dict[str, Any]:
    """Return {} for a missing or malformed section, which validation reports."""
    section = changes.get(name)
    return section if isinstance(section, dict) else {}


def _expand_space(space: dict[str, Any]) -> None:
    # A formula may contain spaces, so only `elements` is split at them.
    for key, pattern in ("elements", r"[^\s,;-]+"), ("exclude", r"[^\s,;][^,;]*"):
        if isinstance(space.get(key), str):
            space[key] = [space[key]]
        if isinstance(space.get(key), list):
            space[key] = re.findall(pattern, ",".join(map(str, space[key])))
    if isinstance(space.get("elements"), list):
        space["elements"] = [symbol.capitalize() for symbol in space["elements"]]


def _expand_calculator(calculator: Any, directory: Path) -> Any:
    for program in "gpaw", "vasp":
        if str(calculator).lower() == program or calculator == {program: None}:
            return {program: {}}
    if isinstance(calculator, dict) and isinstance(calculator.get("potential"), str):
        return calculator | {"potential": _resolve_path(calculator["potential"], directory)}
    return calculator


def _resolve_path_list(section: dict[str, Any], key: str, directory: Path) -> None:
    if isinstance(section.get(key), str):
        section[key] = [section[key]]
    if isinstance(section.get(key), list):
        section[key] = [_resolve_path(str(name), directory) for name in section[key]]


def _resolve_path(name: str, directory: Path) -> Path:
    """Return an absolute path, since workers run in other directories."""
    return (directory / Path(name).expanduser()).resolve()
