"""Single values that JSON lacks, such as dates, as a tag and simpler values."""

import datetime as dt
import decimal
import fractions
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Kind(NamedTuple):
    """A type, how to take a value of it apart, and how to put the parts together."""

    of: Any
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _zone(moment: dt.datetime) -> str | float | None:
    """The name of its time zone, or else its offset in seconds."""
    if (offset := moment.utcoffset()) is None:
        return None
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name or offset.total_seconds()


def _tzinfo(zone: str | float) -> dt.tzinfo:
    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone)
    return dt.timezone(dt.timedelta(seconds=zone))


def _timestamp(utc: np.datetime64, zone: str | float | None) -> pd.Timestamp:
    moment = pd.Timestamp(utc)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(_tzinfo(zone))


def _datetime(text: str, zone: str | float | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(_tzinfo(zone))


def _scalar(dtype: str, digits: str) -> np.generic:
    return np.frombuffer(bytes.fromhex(digits), dtype)[0]


def _text(value: Any) -> list[str]:
    return [str(value)]


# A subclass stands before its base. The tags are part of the file format.
KINDS = {
    "bytes": Kind(bytes, lambda x: [x.hex()], bytes.fromhex),
    "numpy": Kind(np.generic, lambda x: [str(x.dtype), x.tobytes().hex()], _scalar),
    "float": Kind(float, _text, float),
    "complex": Kind(complex, lambda x: [x.real, x.imag], complex),
    "NaT": Kind(type(pd.NaT), lambda x: [], lambda: pd.NaT),
    "NA": Kind(type(pd.NA), lambda x: [], lambda: pd.NA),
    "Timestamp": Kind(pd.Timestamp, lambda x: [x.asm8, _zone(x)], _timestamp),
    "Timedelta": Kind(pd.Timedelta, lambda x: [x.asm8], pd.Timedelta),
    "Period": Kind(
        pd.Period, lambda x: [x.ordinal, x.freqstr], lambda n, f: pd.Period(ordinal=n, freq=f)
    ),
    "Interval": Kind(pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "datetime": Kind(dt.datetime, lambda x: [x.isoformat(), _zone(x)], _datetime),
    "date": Kind(dt.date, _text, dt.date.fromisoformat),
    "time": Kind(dt.time, _text, dt.time.fromisoformat),
    "timedelta": Kind(dt.timedelta, lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "Decimal": Kind(decimal.Decimal, _text, decimal.Decimal),
    "Fraction": Kind(
        fractions.Fraction, lambda x: x.as_integer_ratio(), lambda n, d: fractions.Fraction(n, d)
    ),
    "UUID": Kind(uuid.UUID, _text, uuid.UUID),
}
