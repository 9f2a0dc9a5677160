"""Hashed settings must not change between releases."""

import pytest
from pydantic import BaseModel, create_model
from pydantic_core import to_json

import bno_workflows as bno
from bno_workflows.config import settings
from bno_workflows.config.identity import FROZEN_DEFAULTS, get_identity

# Current defaults that differ from the frozen ones, by class name and field name.
CHANGED_DEFAULTS = {}


@pytest.mark.parametrize("class_name", FROZEN_DEFAULTS)
def test_every_default_is_frozen_or_listed_as_changed(class_name):
    model = getattr(settings, class_name)()
    defaults = {
        name: {} if isinstance(getattr(model, name), BaseModel) else value
        for name, value in model.model_dump(mode="json").items()
    }
    assert defaults == FROZEN_DEFAULTS[class_name] | CHANGED_DEFAULTS.get(class_name, {})
    assert set(defaults) == set(FROZEN_DEFAULTS[class_name])


def test_changed_default_does_not_change_identity():
    later_release = create_model(
        "VaspSettings", __base__=settings.VaspSettings, potcar_set=(str, "PBE_64")
    )
    assert get_identity(later_release(potcar_set="PBE_54")) == {}
    assert get_identity(later_release()) == {"potcar_set": "PBE_64"}


def test_identity_serializes_like_release_0_4_0():
    changes = {
        "seed": 3,
        "name": "é",
        "verify": {"calculator": {"vasp": {"incar": {"all": {"ediff": 1e-7}}}}},
        "search": {"calculator": {}, "seeds": ["a.cif"]},
    }
    assert to_json(get_identity(bno.Settings().updated(changes))).decode() == (
        '{"name":"é","seed":3,"search":{"calculator":{},"seeds":["a.cif"]},'
        '"verify":{"calculator":{"vasp":{"incar":{"all":{"EDIFF":1e-7}}}}}}'
    )
