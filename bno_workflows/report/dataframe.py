"""Results as a pandas DataFrame."""

from collections.abc import Sequence

from pandas import DataFrame

from bno_workflows.report.columns import build_rows
from bno_workflows.report.exports import TABLE_FIELDS
from bno_workflows.schemas.results import Result
from bno_workflows.store.filters import SCALAR_FIELDS


def to_dataframe(results: Sequence[Result]) -> DataFrame:
    """Convert results to a table.

    Parameters
    ----------
    results
        Results or samples.

    Returns
    -------
    DataFrame
        One row per result, with its scalar fields, `reasons` and a pymatgen `structure`. The
        values of a verification are in columns with the prefix ``dft_``.
    """
    rows = []
    for result in results:
        result_row, *verified_rows = build_rows(result)
        row = {field: result_row.get(field) for field in (*SCALAR_FIELDS, "reasons")}
        for values in verified_rows:
            row |= {f"dft_{field}": values[field] for field in TABLE_FIELDS if field in values}
        rows.append(row | {"structure": result.to_pymatgen()})
    return DataFrame(rows, columns=None if rows else [*SCALAR_FIELDS, "reasons", "structure"])
