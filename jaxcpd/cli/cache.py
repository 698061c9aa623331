"""Keep compiled programs between runs. Whoever can write them can run code as the user."""

import os
import stat
from pathlib import Path

import jax


def use_cache() -> None:
    """Without a private folder there is no cache. One that the user gave JAX is left alone."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := private_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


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
