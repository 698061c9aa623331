"""From flags to data sets. Every file is read through `Inputs`, which remembers its path."""

import functools
import itertools
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxcpd as cpd
from jaxcpd.cli.words import Kind, UsageError, built, by_target, kind_of, number, targeted
from jaxcpd.data.checks import listed
from jaxcpd.data.dataset import is_xarray, unnamed
from jaxcpd.data.entries import Entries
from jaxcpd.data.gather import named_sets
from jaxcpd.data.stored import in_memory
from jaxcpd.io.read import holds_tables
from jaxcpd.io.toolboxes import DATA_SET

_YES_OR_NO = {"yes": True, "no": False}

READING: dict[str, dict[str, Any]] = {
    "decimal": {"point": ".", "comma": ",", ".": ".", ",": ","},
    "header": _YES_OR_NO,
    "row_labels": _YES_OR_NO,
    "hidden": _YES_OR_NO,
    "selection": _YES_OR_NO,
    "absent": {"zero": "zero", "missing": "missing"},
}
"""The options of `read` that have few values, and the words for those."""

_SUITS = {
    **dict.fromkeys(["decimal", "header", "row_labels"], "tables"),
    "views": "tables of data",
    "hidden": "workbooks",
    "selection": "PLS_Toolbox DataSets",
    "absent": "sparse data",
}

LOSSES = {
    "squared": Kind(lambda: None),
    "huber": Kind(cpd.Huber, {"threshold": float}),
    "poisson": Kind(cpd.Poisson, {"offset": str}),
    "negative-binomial": Kind(cpd.NegativeBinomial, {"offset": str}),
    "bernoulli": Kind(cpd.Bernoulli),
}


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def split(source: str) -> tuple[Path, str | None]:
    """FILE[:VARIABLE]. Either part may have colons, so the longest file that exists is meant."""
    source = os.path.expanduser(source)
    cuts = [len(source), *(k for k in range(len(source) - 1, 0, -1) if source[k] == ":")]
    likely = cuts[-1] if Path(source[: cuts[-1]]).suffix else len(source)
    cut = next((k for k in cuts if os.path.exists(source[:k])), likely)
    return Path(source[:cut]), source[cut + 1 :] or None


class Inputs:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.paths: list[Path] = []
        self._targets: list[str] = []
        self._suited: set[tuple[str, str | None]] = set()
        self._labels: dict[str, list[Any]] = {}

    def result(self, path: str) -> cpd.Result:
        self.paths.append(Path(path).expanduser())
        return cpd.load(path)

    def matrix(self, source: str) -> Any:
        """Without its labels, as couplings and constraints go by position."""
        import scipy.sparse

        matrix = named_sets({source: self._one(source, None, source)})[source]
        values = matrix.values
        for labels, (mode, order) in itertools.product(
            matrix.labels.values(), self._labels.items()
        ):
            if labels.tolist() != order and set(labels.tolist()) == set(order):
                raise ValueError(
                    f"{source} has the labels of mode {mode!r} in another order than the data, and "
                    f"is used by position. Sort it as the data is: {listed(order[:3])}, ..."
                )
        if isinstance(values, Entries) and not values.missing:
            return scipy.sparse.coo_array((values.values, tuple(values.indices)), values.shape)
        return np.asarray(in_memory(values))

    def column(self, source: str) -> Any:
        """A value for each sample: one column of a table, with the labels of its rows."""
        path, name = split(source)
        if name is not None and holds_tables(path):  # The other columns may hold anything.
            return self._one(source, [unnamed(0), unnamed(1)], source)[:, 0]
        table = self._one(str(path), None, source)
        if name is not None and name in table.coords:
            return table[name]
        if name is not None and table.ndim == 2 and table.dims[1] in table.indexes:
            table = table.loc[:, table.indexes[table.dims[1]].astype(str) == name]
        if table.ndim != 2 or table.shape[1] != 1 or (name is None and len(table.coords) > 2):
            raise ValueError(f"{source} must be one column of a table. Choose it, as FILE:COLUMN.")
        return table[:, 0]

    def dense_matrix(self, source: str) -> np.ndarray:
        matrix = self.matrix(source)
        return matrix.toarray() if hasattr(matrix, "nnz") else matrix

    def graph(self, source: str) -> Any:
        """Pairs of indices, which a table holds as floats, or a sparse adjacency matrix."""
        graph = self.matrix(source)
        whole = isinstance(graph, np.ndarray) and (graph == graph.round()).all()
        return graph.astype(int) if whole else graph

    def data(self) -> dict[str, cpd.Data]:
        """The data sets, prepared, with their sigmas, weights and losses."""
        found: dict[str, Any] = {}
        for name, values in self._named():
            if name in found:
                raise UsageError(f"Two data sets are called {name!r}. Name them with --data.")
            found[name] = values
        if not found:
            raise UsageError(
                "There is no data. Give a FILE before the flags, or --data NAME FILE MODES."
            )
        sets = named_sets(found)
        self._compare_labels(sets)
        _give_losses(sets, self.options, self._offset)
        for step, mode in self.options.steps:
            sets = step(sets, mode)
        _describe(sets, self.options)
        return cpd.equal_blocks(sets) if self.options.equal_blocks else sets

    def _offset(self, source: str, name: str, data: cpd.Data) -> Any:
        """A file's array, or a vector along the one mode that has its labels, or else its length.

        If there is no such file, modes name the totals: the sums over all the others.
        """
        import xarray as xr

        if not split(source)[0].exists() and set(source.split(",")) <= set(data.modes):
            others = tuple(k for k, mode in enumerate(data.modes) if mode not in source.split(","))
            totals = np.nansum(in_memory(data.values), others, float, keepdims=True)
            return np.where(totals > 0, totals, 1)
        offset = self._one(source, None, source)
        if is_xarray(offset, "DataArray") and set(offset.dims) <= set(data.modes):
            return offset
        if np.ndim(offset) == len(data.modes) and np.squeeze(offset).ndim != 1:
            return np.asarray(offset)
        vector = xr.DataArray(offset).squeeze(drop=True)
        labels = next(iter(vector.indexes.values()), None) if vector.ndim == 1 else None
        axes = [
            k for k, own in data.labels.items() if labels is not None and np.isin(own, labels).all()
        ]
        axes = axes or [k for k, n in enumerate(data.values.shape) if (n,) == vector.shape]
        if len(axes) != 1:
            raise ValueError(
                f"The offset {source} has shape {np.shape(offset)}, which suits no single mode "
                f"of {name!r}. Give it that mode's labels, or all of {listed(data.modes)} as axes."
            )
        return vector.rename({vector.dims[0]: data.modes[axes[0]]})

    def check_targets(self) -> None:
        """Refuse an option for reading that no file took up."""
        pairs = list(map(targeted, self.options.evolving))
        by_target(pairs, list(dict.fromkeys(self._targets)), "--evolving", "data set or file")
        for option, kind in _SUITS.items():
            pairs = list(map(targeted, getattr(self.options, option)))
            by_target(pairs, list(dict.fromkeys(self._targets)), flag(option), "data set or file")
            for target, _ in pairs:
                if (kind, target) not in self._suited:
                    what = "no file holds any" if target is None else f"{target!r} holds none"
                    raise UsageError(f"{flag(option)} is for {kind}, and {what}. Leave it out.")

    def _compare_labels(self, sets: dict[str, cpd.Data]) -> None:
        """Where one file has a label that is no number, the others' numbers become text too."""
        axes = [(own, k, own.modes[k]) for own in sets.values() for k in own.labels]
        texts = {mode for own, k, mode in axes if isinstance(own.labels[k][0], str)}
        for own, axis, mode in axes:
            if mode in texts and own.labels[axis].dtype.kind in "iu":
                own.labels[axis] = own.labels[axis].astype(str)
            known = self._labels.get(mode, [])
            self._labels[mode] = list(dict.fromkeys(known + own.labels[axis].tolist()))

    def _named(self) -> Iterator[tuple[str, Any]]:
        for source in self.options.files:
            path, variable = split(source)
            name = variable or Path(os.path.abspath(path)).name.partition(".")[0] or "data"
            values = self._read(source, None, name, is_data=True)
            if isinstance(values, dict) or is_xarray(values, "Dataset"):
                yield from values.items()
            else:
                own = getattr(values, "name", None)
                yield own if own and isinstance(own, str) else name, values
        for name, source, words in self.options.data:
            modes = None if words == "-" else [mode.strip() for mode in words.split(",")]
            if modes and not all(modes):
                raise UsageError(f"MODES is names with commas between, or -, not {words!r}.")
            values = self._one(source, modes, name, is_data=True)
            yield from values.items() if isinstance(values, dict) else [(name, values)]

    def _one(self, source: str, modes: list[str] | None, name: str, is_data: bool = False) -> Any:
        values = self._read(source, modes, name, is_data)
        if is_xarray(values, "Dataset"):
            raise ValueError(f"{source} holds {listed(values)}. Choose one, as FILE:VARIABLE.")
        return values

    def _read(self, source: str, modes: list[str] | None, name: str, is_data: bool) -> Any:
        from jaxcpd.io.saved import is_saved

        path, variable = split(source)
        self.paths.append(path)
        if variable is None and is_saved(path):
            raise ValueError(f"{source} is a saved result, not data. Use `jaxcpd show`, or --init.")
        targets, is_table = [name, source, str(path)], holds_tables(path)
        has_views = is_data and is_table and path.is_file()
        settings = self._settings(targets, has_views)
        evolving = self._evolving(targets, modes) if is_data else None
        try:
            found = cpd.read(path, variable, modes, **settings, evolving=evolving)
        except ValueError as error:
            hints = [
                f"{flag(option)} {'|'.join(list(words)[:2])}"
                for option, words in READING.items()
                if f"{option}=" in str(error)
            ]
            hints += ["--views COLUMN"] * ("views=" in str(error))
            hints += ["--evolving MODE:BY"] * ("evolving=" in str(error))
            hints += [f"--evolving NAME=MODE:BY, since {name!r} has no such mode"] * (
                "evolving names" in str(error)
            )
            hints += ["FILE:VARIABLE"] * ("variable" in str(error))
            hints += ["--data NAME FILE MODES"] * (modes is None and "the modes" in str(error))
            if hints:
                error.add_note(f"On the command line: {', '.join(hints)}.")
            raise
        suits = {
            "header": is_table,
            "views": has_views,
            "hidden": holds_tables(path, only_sheets=True),
            "selection": DATA_SET in getattr(found, "encoding", ()),
            "absent": isinstance(found, cpd.Data) and isinstance(found.values, Entries),
        }
        self._suited |= {(_SUITS[k], to) for k in suits if suits[k] for to in (None, *targets)}
        return found

    def _evolving(self, targets: list[str], modes: list[str] | None) -> dict[str, str] | None:
        """Without a NAME, it passes over a data set that lacks a mode which another one has."""
        given = dict(map(targeted, self.options.evolving))
        for target in (target for target in (*targets, None) if target in given):
            mode, colon, by = given[target].partition(":")
            if not colon:
                raise UsageError(f"--evolving takes MODE:BY, as in time:sample, not {mode!r}.")
            named = {own.strip() for *_, words in self.options.data for own in words.split(",")}
            return None if target is None and mode in named - set(modes or ()) else {mode: by}
        return None

    def _settings(self, targets: list[str], has_views: bool) -> dict[str, Any]:
        self._targets += targets
        settings = {}
        for option in _SUITS if has_views else READING:
            given = dict(map(targeted, getattr(self.options, option)))
            for target in (None, *targets):
                if target in given:
                    word, words = given[target], READING.get(option)
                    settings[option] = kind_of(word, words, flag(option)) if words else word
        return settings


def _describe(sets: dict[str, cpd.Data], options: Namespace) -> None:
    if options.equal_blocks and options.sigma:
        raise UsageError("--equal-blocks sets every sigma, so leave out --sigma.")
    for key in ("sigma", "weight"):
        pairs = [(n, number(word, flag(key))) for n, word in map(targeted, getattr(options, key))]
        for name, value in by_target(pairs, list(sets), flag(key), "data set").items():
            setattr(sets[name], key, value)


def _give_losses(sets: dict[str, cpd.Data], options: Namespace, offset: Callable[..., Any]) -> None:
    losses = []
    for first, *words in options.loss:
        target, kind = targeted(first)
        losses.append((target, built(kind_of(kind, LOSSES, "--loss"), words, kind)))
    for name, loss in by_target(losses, list(sets), "--loss", "data set").items():
        sets[name].loss = loss and loss.with_offset(
            functools.partial(offset, name=name, data=sets[name])
        )
