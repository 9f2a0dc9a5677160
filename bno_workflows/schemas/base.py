"""The base class of all records, and the schema version."""

from typing import Any

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 4

StructureDict = dict[str, Any]  # pymatgen's dictionary format


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)
