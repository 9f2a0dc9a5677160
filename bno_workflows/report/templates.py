"""The templates of the report and the GUI, with HTML escaping."""

from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bno_workflows import __version__, data
from bno_workflows.report import columns

_ENVIRONMENT = Environment(
    loader=FileSystemLoader(data.PAGES),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"subscripted": columns.format_subscripts, "number": columns.format_number}
_ENVIRONMENT.globals |= {"columns": columns, "release": __version__}


def render_template(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
