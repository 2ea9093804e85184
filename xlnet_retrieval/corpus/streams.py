"""Opening what a user names, so that every fault becomes one clear message."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import GZIP_FAULTS, unpacked
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.errors import InputError

StrPath = str | os.PathLike[str]


def is_standard_input(path: StrPath) -> bool:
    return os.fspath(path) in ("-", "/dev/stdin")


def standard_input() -> BinaryIO:
    if not hasattr(sys.stdin, "buffer"):
        raise InputError("standard input is closed. Pipe data in, or name a file")
    return sys.stdin.buffer


@contextmanager
def faults_named(path: StrPath) -> Iterator[None]:
    try:
        yield
    except GZIP_FAULTS:
        raise InputError(
            f"{path}: the gzip data is damaged or cut short. Copy or compress the file again"
        ) from None
    except MemoryError:
        raise InputError(f"{path}: there is not enough memory to read this. Split it") from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: StrPath, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return InputError(f"{os.fspath(path) or repr('')}: no such file or folder. Check the path")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path}: this is a folder. Name a file in it")
    return InputError(
        f"{path}: cannot be read ({error.strerror or error}). Check the path and its permissions"
    )


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open and unpack a file or a pipe that is not part of a corpus."""
    with faults_named(path):
        file = io.BytesIO(standard_input().read()) if is_standard_input(path) else path.open("rb")
        with file:
            # Telling the encoding needs a rewind, which a pipe lacks.
            yield unpacked(file if file.seekable() else io.BytesIO(file.read()), path, Limits())
