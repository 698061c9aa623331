"""Run a command, and turn whatever goes wrong into one line and an exit status."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcpd.cli.cache import drop_unreadable, use_cache
from jaxcpd.cli.parser import parser
from jaxcpd.cli.words import UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0 on success, 1 on failure, 2 for wrong usage and 130 after Ctrl-C."""
    debug = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parser().parse_args(arguments)
        debug = options.debug
        cache = None if options.no_cache or os.environ.get("JAXCPD_NO_CACHE") else use_cache()
        with warnings.catch_warnings():
            warnings.showwarning = functools.partial(_warn, cache)
            options.run(options)
        sys.stdout.flush()
    except SystemExit as done:  # After --help or --version.
        return int(done.code or 0)
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python's last flush must not fail in turn.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if debug:
            raise
        _say(f"error: {_explained(error)}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        words = f"{error.strerror}: {str(error.filename)!r}."
    elif isinstance(error, ValueError | TypeError | OSError | ImportError):
        words = str(error)
    else:
        words = f"{error!r}. Add --debug to see where."
    return " ".join([words, *getattr(error, "__notes__", ())])


def _warn(cache: Path | None, message: Warning | str, *_: Any, **__: Any) -> None:
    if not (cache and drop_unreadable(cache, str(message))):
        _say(f"warning: {message}")


def _say(words: str) -> None:
    print("jaxcpd:", *words.split(), file=sys.stderr)
