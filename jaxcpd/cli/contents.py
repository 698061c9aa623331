"""Data sets in words."""

import math
from collections.abc import Mapping

import numpy as np

from jaxcpd.data.dataset import Data
from jaxcpd.data.entries import Entries
from jaxcpd.data.stack import Stack
from jaxcpd.data.stored import in_memory
from jaxcpd.io.saved_names import as_text
from jaxcpd.results.summary import table

_SCANNED = 10**7
"""The most entries that are read only to be described."""


def contents(data: Mapping[str, Data]) -> str:
    blocks = []
    for name, own in data.items():
        rows = [["mode", "length", "labels"]] + [
            [mode, str(length), _ends(own.labels.get(axis))]
            for axis, (mode, length) in enumerate(zip(own.modes, own.values.shape))
        ]
        if own.slices:
            row = rows[1 + own.modes.index(own.slices.mode)]
            row[1:] = own.slices.describe(), f"evolves by {own.slices.by}"
        blocks.append("\n  ".join([f"{name}: {', '.join(_facts(own))}", *table(rows)]))
    return "\n\n".join(blocks)


def _facts(data: Data) -> list[str]:
    values = data.values
    facts = [" x ".join(map(str, values.shape)), str(values.dtype)]
    if isinstance(values, Entries):
        rest = "missing" if values.missing else "zero"
        return [*facts, f"{len(values.values):,} entries listed and the rest {rest}"]
    if math.prod(values.shape) > _SCANNED:
        return facts
    values = Stack.of(values, data.slices.axes(data.modes)) if data.slices else values
    values = np.asarray(in_memory(values))
    seen = values[~np.isnan(values)]
    if seen.size and seen.dtype.kind != "c":
        facts.append(f"from {seen.min():.4g} to {seen.max():.4g}")
    gaps = values.size - seen.size
    return [*facts, f"{gaps:,} missing ({gaps / values.size:.1%})" if gaps else "none missing"]


def _ends(labels: np.ndarray | None) -> str:
    if labels is None:
        return "none"
    shown = list(labels) if len(labels) <= 4 else [*labels[:2], "...", labels[-1]]
    return ", ".join(text if text.isprintable() else repr(text) for text in map(as_text, shown))
