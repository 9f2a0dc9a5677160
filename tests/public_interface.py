"""Describe the interface that user programs and stored campaigns depend on."""

import inspect

from typer.main import get_command

import bno_workflows as bno
from bno_workflows.cli.application import app


def describe_commands(command=None, path="bno"):
    """Map each command to its option flags and positional arguments."""
    command = command or get_command(app)
    parameters = {}
    for index, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        name = " ".join(parameter.opts) if is_option else f"argument {index}"
        parameters[name] = {
            "required": parameter.required,
            "nargs": parameter.nargs,
            "multiple": parameter.multiple,
            "is_flag": getattr(parameter, "is_flag", False),
            "envvar": parameter.envvar,
        }
    description = {path: parameters}
    for name, subcommand in getattr(command, "commands", {}).items():
        description |= describe_commands(subcommand, f"{path} {name}")
    return description


def describe_signature(name):
    """Return the positional and keyword-only parameter names of a public callable."""
    public_object = getattr(bno, name)
    if name in ("BnoError", "Settings"):
        return {"positional": [], "keyword": []}
    parameters = inspect.signature(public_object).parameters.values()
    return {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "keyword": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
    }


def list_stored_keys(model):
    return sorted(field.alias or name for name, field in model.model_fields.items())
