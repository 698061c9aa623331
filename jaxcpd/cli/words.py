"""From the words after a flag to numbers and objects. Nothing is evaluated."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxcpd.data.checks import known, listed


class UsageError(ValueError):
    """A command line that makes no sense, whatever is in the files."""


def number(word: str, what: str, kind: Callable[[str], Any] = float) -> Any:
    try:
        return kind(word)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise UsageError(f"{what} must be {wanted}, not {word!r}.") from None


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def whole_numbers(word: str, what: str) -> list[int]:
    """Those of a list such as 0,2,4-6."""
    found: list[int] = []
    for part in word.split(","):
        first, dash, last = part.partition("-")
        low, high = (number(n, f"Each of {what}", int) for n in (first, last if dash else first))
        if not 0 <= high - low < 10_000:
            raise UsageError(f"The range {part!r} in {what} must run upwards, and be modest.")
        found += range(low, high + 1)
    return found


def targeted(word: str) -> tuple[str | None, str]:
    """The two sides of TARGET=VALUE. A value alone has no target."""
    target, equals, value = word.rpartition("=")
    return target if equals else None, value


def by_target(
    pairs: Iterable[tuple[str | None, Any]], choices: Sequence[str], flag: str, kind: str
) -> dict[str, Any]:
    """A value without a target is for every choice that is not given its own."""
    given: dict[Any, Any] = {}
    for target, value in pairs:
        if target in given:
            whom = "" if target is None else f" for {target!r}"
            raise UsageError(f"{flag} is given twice{whom}. Keep one.")
        given[target] = value
    common = dict.fromkeys(choices, given.pop(None)) if None in given else {}
    known(given, choices, flag, kind)
    return common | given


class Kind(NamedTuple):
    """What a word such as `smooth` builds, and the types of its settings, in order."""

    build: Callable[..., Any]
    settings: Mapping[str, Any] = {}
    required: int = 0


def kind_of(name: str, kinds: Mapping[str, Any], flag: str) -> Any:
    if (key := name.lower().replace("-", "")) not in (
        choices := {choice.replace("-", ""): kind for choice, kind in kinds.items()}
    ):
        raise UsageError(f"{flag} has no {name!r}. Choose from {listed(kinds)}.")
    return choices[key]


def built(kind: Kind, words: Sequence[str], what: str) -> Any:
    """Settings come in order, or as KEY=VALUE."""
    keys, given = list(kind.settings), dict[str, Any]()
    takes = f"{what} takes {', '.join(keys) or 'no settings'}"
    for word in words:
        key, equals, value = word.partition("=")
        key = key.replace("-", "_")
        if not equals or not key.isidentifier():
            key, value = next((key for key in keys if key not in given), ""), word
        if key not in keys or key in given:
            raise UsageError(f"{takes}, and {word!r} does not fit. Files go before the flags.")
        convert = kind.settings[key]
        numeric = convert in (int, float)
        given[key] = number(value, f"The {key} of {what}", convert) if numeric else convert(value)
    if absent := [key for key in keys[: kind.required] if key not in given]:
        raise UsageError(f"{what} needs its {absent[0]} after it.")
    return kind.build(**given)
