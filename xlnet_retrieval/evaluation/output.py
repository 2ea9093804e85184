"""Writing a result file so that a failure leaves the old one as it was."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import replacing, writing
from xlnet_retrieval.text import printable


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """Write text to a file in one step, or straight to a pipe, a device or `-`.

    The output is opened before the first piece is asked for, as making them may take hours. A new
    file is its owner's alone, since it names the documents of a private index.
    """
    with writing(path):
        stream = _open_stream(path)
    if stream is None:
        with replacing(path, private=True) as (file,):
            _fill(file, pieces, path)
        return
    try:
        _fill(stream, map(printable, pieces) if stream.isatty() else pieces, path)
    finally:
        with writing(path):
            stream.close()


def _open_stream(path: Path) -> BinaryIO | None:
    """Open a pipe, a device or an inherited descriptor. None for a file that can be replaced."""
    if str(path) == "-":
        return os.fdopen(os.dup(1), "wb")
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise StorageError(f"{path} is a folder. Choose another path", path=path)
    # After a redirection, /dev/stdout looks like any other file.
    for descriptor in (1, 2):
        with suppress(OSError):
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return os.fdopen(os.dup(descriptor), "wb")
    if stat.S_ISREG(status.st_mode) and path.parent.resolve() != Path("/dev/fd").resolve():
        return None
    return path.open("ab")


def _fill(file: BinaryIO, pieces: Iterable[str], path: Path) -> None:
    for piece in pieces:
        with writing(path):  # not around the loop: the source's errors are its own
            file.write(piece.encode())
