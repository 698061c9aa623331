"""Names and labels in forms that other programs accept."""

import itertools
import unicodedata
from collections.abc import Callable, Container, Iterable
from typing import Any

_LONGEST = 200
"""Bytes in a name. NetCDF and most file systems allow about 255."""


def unused(name: str, taken: Container[str], key: Callable[[str], str] = str) -> str:
    """The name, or else the first of name_2, name_3, ... whose key is not taken."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain([name], numbered) if key(n) not in taken)


def cleaned(name: str) -> str:
    """A name that suits both a NetCDF variable and a file."""
    letters = unicodedata.normalize("NFC", name)
    name = "".join(c if c.isprintable() and c not in '/\\:*?"<>|' else "_" for c in letters)
    name = name if name[:1].isalnum() else f"x{name}"
    return name.encode()[:_LONGEST].decode(errors="ignore").rstrip()


def safe_names(
    names: Iterable[Any], key: Callable[[str], str] = str, reserved: Iterable[str] = ()
) -> dict[Any, str]:
    """A cleaned name for each, no two with one key. Those that were clean have first choice."""
    safe, taken = {}, set(reserved)
    for name in sorted(names, key=lambda name: cleaned(name) != name):
        safe[name] = unused(cleaned(name), taken, key)
        taken.add(key(safe[name]))
    return safe


def as_text(label: Any) -> str:
    """A label as text that UTF-8 and C strings can hold."""
    if isinstance(label, tuple):
        return ", ".join(map(as_text, label))
    words = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    return words.replace("\0", r"\0").encode(errors="backslashreplace").decode()
