"""A result to and from a file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxcpd import defaults
from jaxcpd.data.evolving import Evolving
from jaxcpd.io.labelled import to_xarray
from jaxcpd.linalg.cp import CP, parameters
from jaxcpd.results.history import History
from jaxcpd.results.record import R, Record
from jaxcpd.results.start_table import StartTable


def save(result: Record, path: Any) -> None:
    from jaxcpd.io.saved import write_saved

    record = _fields(result) | {
        "models": _records(result.models),
        "fused": result.fused and _records(result.fused),
        "history": _fields(result.history),
        "evolving": {name: _fields(own) for name, own in result.evolving.items()},
        "parameters": _plain(result.parameters),
        "starts": _fields(result.starts) | {"cores": _records(result.starts.cores)},
    }
    write_saved(path, to_xarray(result), record)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _records(models: Mapping[str, CP]) -> dict[str, Any]:
    return {name: model._asdict() for name, model in models.items()}


def _plain(tree: Any) -> Any:
    """A pytree of dicts, lists and tuples. Any other node becomes a dict of its children."""
    if isinstance(tree, dict):
        return {key: _plain(child) for key, child in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(_plain, tree))
    if tree is None or jax.tree_util.all_leaves([tree]):
        return tree
    children = jax.tree.leaves_with_path(tree, lambda node: node is not tree)
    return {jax.tree_util.keystr(path, simple=True): _plain(child) for path, child in children}


def restored(path: Any, kind: type[R]) -> R:
    from jaxcpd.io.saved import read_saved

    return read_saved(path, lambda record: kind(**_rebuilt(record)))


def _rebuilt(record: dict[str, Any]) -> dict[str, Any]:
    starts = record["starts"] | {"cores": _models(record["starts"]["cores"])}
    record = record if "fused" in record else _from_version_1(record)
    fused = record["fused"]
    models = {"models": _models(record["models"]), "fused": fused and _models(fused)}
    models["evolving"] = {name: Evolving(**own) for name, own in record["evolving"].items()}
    return (
        record | models | {"starts": StartTable(**starts), "history": History(**record["history"])}
    )


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """It tells of each coupling only by the words that described it."""
    for name, model in record["models"].items():  # It has no digests, and zeros pass a checksum.
        parts = model["weights"], *model["factors"]
        if record["explained"][name] > defaults.TIE and not all(part.any() for part in parts):
            raise ValueError(f"the model of {name!r} has become zero")
    kinds = {
        mode: record["couplings"].get(mode, "Exact").split("(")[0] for mode in record["columns"]
    }
    scored = tuple(mode for mode, kind in kinds.items() if kind in ("Exact", "Partial", "Noisy"))
    return (
        record
        | {"scored": scored, "preprocessing": {}, "slopes": {}, "noise": record["sigma"]}
        | {"history": _fields(History.of([])), "evolving": {}}
        | {"say": {}, "losses": {}, "discount": dict.fromkeys(record["models"], 1.0)}
        | {"fitted": {name: _fitted(record, name) for name in record["models"]}}
        | {"errors": {name: 1 - share for name, share in record["explained"].items()}}
        | dict.fromkeys(("fused", "priors", "dispersion"))
    )


def _fitted(record: dict[str, Any], name: str) -> float:
    """Version 1 has no say, so data sets take equal parts of the rows that they share."""
    factors, columns = record["models"][name]["factors"], record["columns"]
    lengths = [len(f) / len(columns[mode]) for mode, f in zip(record["modes"][name], factors)]
    return parameters(lengths, factors[0].shape[1])


def _models(records: dict[str, Any]) -> dict[str, CP]:
    return {name: CP(**record) for name, record in records.items()}
