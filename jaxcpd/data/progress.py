"""One progress bar for a whole fit. Outside `showing`, reports go nowhere."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
U = TypeVar("U")

_bar: ContextVar[tqdm | None] = ContextVar("bar", default=None)


@contextlib.contextmanager
def showing(wanted: bool | None) -> Iterator[None]:
    """Show the bar at once (True), never (False), or to a person after a second (None)."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if wanted is None else wanted):
        yield
        return
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
    delay = 0 if wanted else 1
    with tqdm(
        desc="jaxcpd", total=1, delay=delay, leave=False, miniters=0, bar_format=layout
    ) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Drop the reports of a part of some larger work that makes its own."""
    token = _bar.set(None)
    try:
        yield
    finally:
        _bar.reset(token)


def each(activity: str, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """`map`, with a report for each item in place of those that the work makes."""
    done: list[U] = []
    for item in items:
        report(activity, len(done) / len(items))
        with hidden():
            done.append(work(item))
    return done


def report(activity: str, share: float) -> None:
    """Say what is going on, and what share of it is done."""
    bar = _bar.get()
    if bar is not None:
        bar.set_description_str(activity, refresh=False)
        bar.n = min(max(share, 0.0), 1.0)
        bar.update(0)
