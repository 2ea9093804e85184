"""Writing a result file so that a failure leaves the old one as it was."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from xlnet_retrieval.errors import StorageError


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """The output is opened before the first piece is asked for, as making them may take hours."""
    with _blaming(path):
        stream = _open_stream(path)
    if stream is not None:
        _fill(stream, pieces, path)
        return
    target = Path(os.path.realpath(path))  # a link keeps pointing at the new file
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    with _blaming(path):
        file = temporary.open("x", encoding="utf-8", newline="\n")
    try:
        _fill(file, pieces, path)
        with _blaming(path):
            with suppress(OSError):  # no old file, or a file system without modes
                shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _open_stream(path: Path) -> TextIO | None:
    """Open a pipe, a device or an inherited descriptor. None for a file that can be replaced."""
    if str(path) == "-":
        return os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    # After a redirection, /dev/stdout looks like any other file.
    for descriptor in (1, 2):
        with suppress(OSError):
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return os.fdopen(os.dup(descriptor), "w", encoding="utf-8", newline="\n")
    if stat.S_ISREG(status.st_mode) and path.parent.resolve() != Path("/dev/fd").resolve():
        return None
    return path.open("a", encoding="utf-8", newline="\n")


def _fill(file: TextIO, pieces: Iterable[str], path: Path) -> None:
    try:
        for piece in pieces:
            with _blaming(path):  # not around the loop: the source's faults are its own
                file.write(piece)
    finally:
        with _blaming(path):
            file.close()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as with `| head`
    except FileNotFoundError:
        raise StorageError(
            f"{path}: the folder {path.parent} does not exist. Create it, or choose another path"
        ) from None
    except OSError as error:
        raise StorageError(
            f"{path}: cannot be written ({error.strerror or error}). Choose another path"
        ) from None
