"""Tolerate a calculator that raises for individual structures."""

from collections.abc import Callable, Iterable

from bno_workflows.errors import SetupError

# These do not depend on the structure, so skipping it would silently bias the search.
FATAL_ERRORS = (SetupError, MemoryError)


def calculate_with_fallback[Result](
    calculate: Callable[[slice], Iterable[Result]], item_count: int, *, require_result: bool = True
) -> dict[int, Result]:
    """Return results by item index, retrying each item separately if the batch raises.

    `calculate` receives the slice of items to process. Items that raise are omitted. If all raise
    and `require_result` is set, the error of the batch is raised.
    """
    try:
        return dict(enumerate(calculate(slice(item_count))))
    except FATAL_ERRORS:
        raise
    except Exception:
        results: dict[int, Result] = {}
        for index in range(item_count):
            try:
                (results[index],) = calculate(slice(index, index + 1))
            except FATAL_ERRORS:
                raise
            except Exception:
                continue
        if require_result and not results:
            raise
        return results
