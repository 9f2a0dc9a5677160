"""Workflows that run on any LaunchPad, without a submitted campaign."""

import json
from collections.abc import Iterable
from typing import Any

from fireworks import Workflow

from bno_workflows.api.validation import validate_calculators
from bno_workflows.campaign.session import resolve_levels
from bno_workflows.composition.formula import format_formula, parse_formula
from bno_workflows.config.identity import get_identity
from bno_workflows.config.settings import Settings
from bno_workflows.properties.known_phases import load_known_phases
from bno_workflows.search.seeds import check_seeds
from bno_workflows.structure.validation import validate_structure
from bno_workflows.utils.hashing import compute_hash
from bno_workflows.workflows.base import CAMPAIGN_SPEC_KEY, STRUCTURE_SPEC_KEY
from bno_workflows.workflows.builders import PROPERTY_STEPS, build_composition_workflow


def get_wf_composition(formula: str, settings: Settings | None = None) -> Workflow:
    """Build the workflow that searches one composition and calculates its properties.

    Parameters
    ----------
    formula
        The atoms of one cell, such as "B6N4O3".
    settings
        The defaults if None.

    Returns
    -------
    fireworks.Workflow
        Search, relax, elastic and phonon for each repeat, then one record step. Children of that
        step receive `structure`, `result` and `results` in their spec. `metadata["campaign"]` is
        the name under which the results are stored.

    Raises
    ------
    BnoError
        If `formula` is invalid, or a calculator does not support its elements.
    """
    numbers = parse_formula(formula)
    settings, spec = _prepare_settings(settings or Settings(), numbers)
    validate_calculators([settings.search_calculator], numbers)
    check_seeds(settings, formula)
    return _add_to_specs(build_composition_workflow(settings, format_formula(numbers), 0), spec)


def get_wf_properties(structure: Any, settings: Settings | None = None) -> Workflow:
    """Build the workflow that relaxes one structure and calculates its properties.

    Parameters
    ----------
    structure
        A pymatgen Structure or ASE Atoms.
    settings
        The defaults if None.

    Returns
    -------
    fireworks.Workflow
        Relax, elastic, phonon and record steps, as for `get_wf_composition`.

    Raises
    ------
    BnoError
        If `structure` is invalid, or the calculator does not support its elements.
    """
    crystal, _ = validate_structure(structure).sort_by_element()
    settings, spec = _prepare_settings(settings or Settings(), crystal.numbers)
    # Repeat 0 is a placeholder: the first task to run allocates one in the database.
    workflow = build_composition_workflow(
        settings, crystal.formula, 0, steps=PROPERTY_STEPS, repeats=[0]
    )
    return _add_to_specs(workflow, spec | {STRUCTURE_SPEC_KEY: json.dumps(crystal.as_dict())})


def _prepare_settings(
    settings: Settings, numbers: Iterable[int]
) -> tuple[Settings, dict[str, str]]:
    """Name the settings by their content, so that results of different settings never mix."""
    validate_calculators([settings.calculator], numbers)
    load_known_phases(settings.discovery.known_phases)
    levels = resolve_levels(settings, {})
    checksum = compute_hash([get_identity(settings, exclude={"fireworks", "report"}), levels])
    settings = settings.updated({"name": f"{settings.name[:80]}-workflows-{checksum[:8]}"})
    campaign = {"settings": settings.model_dump(mode="json"), "levels": levels}
    return settings, {CAMPAIGN_SPEC_KEY: json.dumps(campaign)}


def _add_to_specs(workflow: Workflow, spec: dict[str, str]) -> Workflow:
    for firework in workflow.fws:
        firework.spec |= spec
    return workflow
