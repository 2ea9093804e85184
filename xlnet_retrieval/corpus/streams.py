"""Opening what a user names, so that every failure becomes one clear message."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import GZIP_ERRORS, unpacked
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.errors import InputError

StrPath = str | os.PathLike[str]


def is_standard_input(path: StrPath) -> bool:
    return os.fspath(path) in ("-", "/dev/stdin")


def standard_input() -> BinaryIO:
    if not hasattr(sys.stdin, "buffer"):
        raise InputError("standard input is closed. Pipe data in, or name a file", path="-")
    return sys.stdin.buffer


@contextmanager
def errors_named(path: StrPath) -> Iterator[None]:
    try:
        yield
    except GZIP_ERRORS:
        raise input_error(
            path, "the gzip data is damaged or cut short. Copy or compress the file again"
        ) from None
    except MemoryError:
        raise input_error(path, "there is not enough memory to read this. Split it") from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: StrPath, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return input_error(os.fspath(path) or "''", "no such file or folder. Check the path")
    if isinstance(error, IsADirectoryError):
        return input_error(path, "this is a folder. Name a file in it")
    return input_error(
        path, f"cannot be read ({error.strerror or error}). Check the path and its permissions"
    )


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open and unpack a file or a pipe that is not part of a corpus."""
    with errors_named(path):
        file = io.BytesIO(standard_input().read()) if is_standard_input(path) else path.open("rb")
        with file:
            # Telling the encoding needs a rewind, which a pipe lacks.
            yield unpacked(file if file.seekable() else io.BytesIO(file.read()), path, Limits())
