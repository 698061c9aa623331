"""Write a file whole, or not at all."""

import errno
import os
import shutil
import uuid
from pathlib import Path
from typing import Any


def write_atomically(path: Any, content: bytes) -> None:
    """An existing file is replaced only by a complete one, which keeps its permissions."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():
        given.write_bytes(content)  # A pipe or a device must not be replaced.
        return
    target = Path(os.path.realpath(given))
    draft = target.with_name(f".jaxcpd-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                if not os.access(target, os.W_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given)) from None
    finally:
        if draft.exists():
            draft.unlink()
