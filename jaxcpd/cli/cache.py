"""Keep compiled programs between runs. Whoever can write them can run code as the user."""

import glob
import os
import re
import stat
from pathlib import Path

import jax

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


def use_cache() -> Path | None:
    """Without a private folder there is no cache. One that the user gave JAX is left alone."""
    folder = None if "JAX_COMPILATION_CACHE_DIR" in os.environ else private_folder()
    if folder:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    return folder


def drop_unreadable(folder: Path, warning: str) -> bool:
    """Whether JAX warns of a damaged entry. That program's entries are then removed.

    JAX never replaces an entry, but goes on to compile the program, and stores it if it is absent.
    """
    if found := _UNREADABLE.match(warning):
        for entry in folder.glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)
    return bool(found)


def private_folder() -> Path | None:
    """The cache's folder, if it can be made and no other user can write to it or swap it."""
    if not hasattr(os, "getuid"):
        return None
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = ((base if base.is_absolute() else Path.home() / ".cache") / "jaxcpd").resolve()
        folder.parent.mkdir(0o700, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        own, *above = (place.stat() for place in (folder, *folder.parents))
    except (OSError, RuntimeError):
        return None
    private = own.st_uid == os.getuid() and stat.S_IMODE(own.st_mode) == 0o700
    return folder if private and all(map(_guards_its_entries, above)) else None


def _guards_its_entries(folder: os.stat_result) -> bool:
    writers = stat.S_IWOTH | stat.S_IWGRP
    open_to_others = folder.st_mode & writers and not folder.st_mode & stat.S_ISVTX
    return folder.st_uid in (0, os.getuid()) and not open_to_others
