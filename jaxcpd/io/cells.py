"""The cells of a table as numbers and as labels."""

import contextlib
import dataclasses
import datetime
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
_MARKS = re.compile(f"[.,{_GAPS}]")
_CODE = re.compile(r"[+-]?0\d|.*[eE]\d")
"""Labels such as 007 and 1e3 are names, although they can be read as numbers."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_DATED = re.compile(r"\d+([-/])\w+\1\d")
"""The start of a date, whether or not it has one reading."""
_NO_TIME = datetime.timedelta()
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y")
QUANTITY = re.compile(rf"[<>#]|[-.?]$|[=~$€£(+{_MINUS}\s-]*[.,]?\d")
"""The start of a measurement such as 12% or <0.5, or of a mark where one failed."""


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
    doubtful: bool = False
    """Whether the mark may as well separate thousands."""

    @classmethod
    def of(cls, cells: Iterable[str], decimal: str | None, expect_points: bool) -> "Notation":
        """Go by the numbers that can be read only one way, unless the mark is given."""
        if decimal:
            return cls(decimal, grouped=True)
        sure = {".": 0, ",": 0}
        doubtful, grouped = set[str](), set[str]()
        for cell in cells:
            if len(_MARKS.findall(cell)) > 1:  # With two marks, there is only one reading.
                grouped |= {mark for mark in _OTHER if _GROUPED[mark].fullmatch(cell)}
            mark = "," if "," in cell else "." if "." in cell else None
            if mark and _PLAIN[mark].fullmatch(cell):
                if _GROUPED[_OTHER[mark]].fullmatch(cell):
                    doubtful.add(mark)
                else:
                    sure[mark] += 1
        if len(grouped) == 1 and not sure[_OTHER[only := grouped.pop()]]:
            return cls(only, grouped=True)
        if any(sure.values()):
            return cls(max(sure, key=sure.__getitem__))
        if "," in doubtful:
            return cls(",", doubtful=True)
        return cls(".", doubtful="." in doubtful and not expect_points)

    def check(self, cells: Iterable[str]) -> None:
        """Only cells that are used need to have one reading."""
        for cell in cells if self.doubtful else ():
            if any(_GROUPED[mark].fullmatch(cell) and _OTHER[mark] in cell for mark in _OTHER):
                raise Refusal(
                    f"The mark in {cell!r} may separate decimals or thousands. "
                    "Pass decimal=',' or decimal='.' to say which is the decimal mark."
                )

    def number(self, cell: str) -> float | None:
        """NaN for a missing value, and `None` for text."""
        cell = cell.replace(_MINUS, "-").replace("\N{FULLWIDTH FULL STOP}", ".")
        if _PLAIN[self.decimal].fullmatch(cell):
            return float(cell.replace(",", "."))
        is_clear = self.grouped or _OTHER[self.decimal] not in cell
        if is_clear and _GROUPED[self.decimal].fullmatch(cell):
            return self.number(re.sub(f"[{_OTHER[self.decimal]}{_GAPS}]", "", cell))
        return np.nan if cell.lower() in _MISSING else None

    def labels(self, cells: Sequence[str]) -> np.ndarray:
        """Numbers or dates if that keeps every label as it is meant, and otherwise the text."""
        self.check(cells)
        if (dates := _dates(cells)) is not None:
            return dates
        numbers = np.array([self.number(cell) for cell in cells], float)
        if (
            not (np.abs(numbers) < 2**53).all()
            or any(_CODE.match(cell) for cell in cells)
            or len(set(numbers.tolist())) < len(set(cells))
        ):
            return np.array(cells, str)
        return numbers.astype(np.int64) if is_whole(numbers) else numbers


def _dates(cells: Sequence[str]) -> np.ndarray | None:
    """If they have one reading, which 01/02/2024 by itself has not."""
    readings = set()
    with contextlib.suppress(ValueError):
        if all(_ISO_DATE.fullmatch(cell) for cell in cells):
            times = map(datetime.datetime.fromisoformat, cells)
            readings.add(tuple(t.replace(tzinfo=None) - (t.utcoffset() or _NO_TIME) for t in times))
    for day in _DAYS:
        with contextlib.suppress(ValueError):
            forms = (day + ("", " %H:%M", " %H:%M:%S")[min(c.count(":"), 2)] for c in cells)
            readings.add(tuple(map(datetime.datetime.strptime, cells, forms)))
    dates = readings.pop() if len(readings) == 1 else ()
    unit = "us" if any(date.microsecond for date in dates) else "s"
    return np.array(dates, f"M8[{unit}]") if len(set(dates)) == len(set(cells)) else None


def alike(*names: str) -> bool:
    """Whether names are of one series, as s1 and s2 are, or a and b."""
    return len({"." if len(name) == 1 else re.sub(r"\d+", "0", name) for name in names}) == 1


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


def stands_out(edge: np.ndarray, rest: np.ndarray) -> bool:
    """Whether numbers run in order, as along an axis, and are unlike the rows of `rest`."""
    values = rest[np.isfinite(rest)]
    if len(edge) < 2 or not values.size or not is_monotonic(edge):
        return False
    if len(edge) > 3 and is_even(edge) and not any(is_even(row) for row in rest):
        return True
    return bool(edge.min() > 2 * np.abs(values).max()) or (is_whole(edge) and is_measured(values))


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
        self._whole: Column | None = None

    def take(self, rows: np.ndarray, alone: bool = False) -> "Column":
        """Some rows. Unless `alone`, their labels have the type that all rows give them."""
        places = np.array(self.places, object)[rows].tolist()
        part = Column(self.name, self.cells[rows], places, self.notation)
        part._whole = None if alone else self
        return part

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @property
    def counts(self) -> bool:
        """Whether it goes up by one from row to row."""
        steps = np.diff(self.numbers)
        return (
            is_whole(self.numbers)
            and (steps == 1).all()
            and (len(steps) > 1 or self.numbers[0] <= 1)
        )

    @cached_property
    def is_code(self) -> bool:
        """Whether its numbers count the rows, or never repeat and are padded or too long to add."""
        if not (self.is_unique and all(map(str.isdecimal, self.distinct))):
            return False
        return self.counts or any(len(cell) > 16 or _CODE.match(cell) for cell in self.distinct)

    @cached_property
    def identifies(self) -> bool:
        """Whether its numbers are codes, or are long and of one length.

        Measurements may have one length too, but then are not in order, and do not span its range.
        """
        if self.is_code or not (self.is_unique and all(map(str.isdecimal, self.distinct))):
            return self.is_code
        lengths, numbers = {len(cell) for cell in self.distinct}, self.numbers
        is_sorted = len(numbers) > 4 and is_monotonic(numbers) and numbers[0] < numbers[1]
        spans = len(numbers) >= 20 and numbers.max() > 5 * numbers.min()
        return min(lengths) == max(lengths) > 5 and (is_sorted or spans)

    @cached_property
    def is_words(self) -> bool:
        """Whether it is text or dates, rather than measurements such as 12% or <0.5."""
        texts = list(set(self.cells[self.text]))
        if not texts or np.isfinite(self.numbers).any():
            return False
        return (
            2 * sum(bool(QUANTITY.match(t)) and not _DATED.match(t) for t in texts) < len(texts)
            or _dates(texts) is not None
        )

    @cached_property
    def is_text(self) -> bool:
        return bool(self.text.sum() > np.isfinite(self.numbers).sum())

    def values(self) -> np.ndarray:
        self.notation.check(self.distinct)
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
        cells = [cell for cell in (self._whole or self).distinct if cell]
        where = {cell: k for k, cell in enumerate(cells)}
        return self.notation.labels(cells)[[where[cell] for cell in self.distinct]]
