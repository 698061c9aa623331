"""A result from a file."""

from typing import Any

from jaxcpd.api.result import Result
from jaxcpd.linalg.cp import CP
from jaxcpd.results.start_table import StartTable


def load(path: Any) -> Result:
    """The result that `Result.save` wrote. Nothing in the file is unpickled or evaluated.

    A file that is damaged, is no result, or is of a newer format gives a `ValueError`.
    """
    from jaxcpd.io.saved import read_saved

    return read_saved(path, _result)


def _result(record: dict[str, Any]) -> Result:
    starts = record["starts"] | {"cores": _models(record["starts"]["cores"])}
    record |= {"models": _models(record["models"]), "starts": StartTable(**starts)}
    return Result(**record)


def _models(records: dict[str, Any]) -> dict[str, CP]:
    return {name: CP(**record) for name, record in records.items()}
