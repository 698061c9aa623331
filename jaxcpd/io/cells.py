"""The cells of a table as numbers and as labels."""

import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from jaxcpd.io.request import Refusal

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"])
_MINUS = "\N{MINUS SIGN}"
_GAPS = " '"
_OTHER = {".": ",", ",": "."}
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.I)
    for mark in _OTHER
}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in _OTHER.items()
}
_CODE = re.compile(r"[+-]?0\d|.*[eE]\d")
"""Labels such as 007 and 1e3 are names, although they can be read as numbers."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_QUANTITY = re.compile(rf"[<>=~$€£(+{_MINUS}\s-]*[.,]?\d")
_FAILED = re.compile(r"[<>#].*|[-.?]|n\.?d\.?|bdl|lo[dq]|", re.I)
"""What is written where a measurement failed."""


def tidy(cell: str) -> str:
    """One spelling for text that looks the same: accents composed, and ordinary spaces."""
    if not cell.isascii():
        cell = re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", cell))
    return cell.strip()


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a table writes its numbers."""

    decimal: str
    grouped: bool = False

    @classmethod
    def of(cls, cells: Iterable[str], decimal: str | None, expect_points: bool) -> "Notation":
        """Go by the numbers that can be read only one way, unless the mark is given."""
        if decimal:
            return cls(decimal, grouped=True)
        sure = {".": 0, ",": 0}
        doubtful, grouped = {}, set[str]()
        for cell in cells:
            if "," in cell and "." in cell:  # With both marks, there is only one reading.
                grouped |= {mark for mark in _OTHER if _GROUPED[mark].fullmatch(cell)}
            mark = "," if "," in cell else "." if "." in cell else None
            if mark and _PLAIN[mark].fullmatch(cell):
                if _GROUPED[_OTHER[mark]].fullmatch(cell):
                    doubtful[mark] = cell
                else:
                    sure[mark] += 1
        if len(grouped) == 1 and not sure[_OTHER[only := grouped.pop()]]:
            return cls(only, grouped=True)
        if any(sure.values()):
            return cls(max(sure, key=sure.__getitem__))
        if cell := doubtful.get(",") or ("" if expect_points else doubtful.get(".", "")):
            raise Refusal(
                f"The mark in {cell!r} may separate decimals or thousands. "
                "Pass decimal=',' or decimal='.' to say which is the decimal mark."
            )
        return cls(".")

    def number(self, cell: str) -> float | None:
        """NaN for a missing value, and `None` for text."""
        cell = cell.replace(_MINUS, "-")
        if _PLAIN[self.decimal].fullmatch(cell):
            return float(cell.replace(",", "."))
        if self.grouped and _GROUPED[self.decimal].fullmatch(cell):
            return self.number(re.sub(f"[{_OTHER[self.decimal]}{_GAPS}]", "", cell))
        return np.nan if cell.lower() in _MISSING else None

    def labels(self, cells: Sequence[str]) -> np.ndarray:
        """Numbers or dates if that keeps every label as it is meant, and otherwise the text."""
        if all(_DATE.fullmatch(cell) for cell in cells):
            with contextlib.suppress(ValueError):
                if len(set(dates := np.array(cells, "M8[s]"))) == len(set(cells)):
                    return dates
        numbers = np.array([self.number(cell) for cell in cells], float)
        if (
            not (np.abs(numbers) < 2**53).all()
            or any(_CODE.match(cell) for cell in cells)
            or len(set(numbers.tolist())) < len(set(cells))
        ):
            return np.array(cells, str)
        return numbers.astype(np.int64) if is_whole(numbers) else numbers


def is_whole(numbers: np.ndarray) -> bool:
    return bool((np.isnan(numbers) | (numbers == np.round(numbers))).all())


def is_measured(numbers: np.ndarray) -> bool:
    """Whether most of them have decimals."""
    numbers = numbers[np.isfinite(numbers)]
    return bool(2 * (numbers != np.round(numbers)).sum() > numbers.size)


def is_even(numbers: np.ndarray) -> bool:
    """Whether three or more rise or fall in equal steps."""
    if len(numbers) < 3 or not np.isfinite(numbers).all() or numbers[0] == numbers[1]:
        return False
    return bool(np.allclose(np.diff(numbers), numbers[1] - numbers[0], atol=0))


def is_monotonic(numbers: np.ndarray) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all() or (numbers[1:] < numbers[:-1]).all())


class Column:
    """The cells under one name. Each distinct cell is parsed once."""

    def __init__(self, name: str, cells: np.ndarray, places: Sequence[str], notation: Notation):
        import pandas as pd

        self.name, self.cells, self.places, self.notation = name, cells, places, notation
        self.codes, distinct = pd.factorize(cells)
        self.distinct: list[str] = list(distinct)
        parsed = [notation.number(cell) for cell in self.distinct]
        self.text = np.array([number is None for number in parsed])[self.codes]
        self.numbers = np.array(parsed, float)[self.codes]

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @cached_property
    def is_words(self) -> bool:
        """Whether it is text, with nothing that could be a measurement such as 12% or <0.5."""
        if all(_FAILED.fullmatch(cell) for cell in self.distinct):
            return False
        return bool(self.text.any()) and not any(_QUANTITY.match(cell) for cell in self.distinct)

    @cached_property
    def is_text(self) -> bool:
        return bool(self.text.sum() > np.isfinite(self.numbers).sum())

    @property
    def has_thousands(self) -> bool:
        """Whether some cells are text only because of their thousands separators."""
        texts = set(self.cells[self.text])
        return any(pattern.fullmatch(cell) for cell in texts for pattern in _GROUPED.values())

    def values(self) -> np.ndarray:
        if not self.text.any():
            return self.numbers
        row = self.text.argmax()
        cell = self.cells[row]
        remedy = "Correct it, leave it empty if it is missing, or remove its row or column."
        if any(pattern.fullmatch(cell) for pattern in (*_GROUPED.values(), *_PLAIN.values())):
            remedy = (
                "Use one decimal mark throughout. To have thousands separators read, name the "
                "decimal mark with decimal='.' or decimal=','."
            )
        raise Refusal(
            f"{self.places[row]} has {cell[:40]!r} in column {self.name!r}, which is not a number. "
            f"{remedy}"
        )

    def labels(self) -> np.ndarray:
        """One for each distinct cell, in order of first appearance."""
        if "" in self.distinct:
            place = self.places[(self.cells == "").argmax()]
            raise Refusal(
                f"{place} has no label in column {self.name!r}. Fill it in, also where cells are "
                "merged, or remove the row."
            )
        return self.notation.labels(self.distinct)
