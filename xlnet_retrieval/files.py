"""Writing folders and files so that a reader sees all of one or none of it."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from xlnet_retrieval.errors import StorageError

# What file managers leave behind in a folder that their user takes to be empty.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_STAGING = ".staging-"


def is_vacant(folder: Path, ours: Collection[str] = ()) -> bool:
    """Whether `folder` is missing, or a folder with nothing of the user's in it."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name in _LITTER or entry.name in ours or entry.name.startswith(_STAGING)
        for entry in folder.iterdir()
    )


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Report a full disk or a missing permission as a fault of `folder`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"{folder}: cannot write: {error.strerror or error}") from error


def take_lock(folder: Path, name: str, refusal: str) -> BaseFileLock:
    """Take the lock file `name` below `folder` at once, or refuse. The caller releases it."""
    lock = FileLock(folder / name)
    with writing(folder):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise StorageError(refusal) from None
    return lock


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `target` if the block succeeds.

    A new `target` appears whole. In an existing one, only files of the same names are replaced.
    """
    scratch = (target if target.is_dir() else target.parent) / f"{_STAGING}{uuid.uuid4().hex}"
    try:
        with writing(target):
            scratch.mkdir(parents=True)
            yield scratch
            _flush(scratch)
            if target.is_dir():
                for file in sorted(scratch.iterdir(), key=Path.is_file):  # folders first
                    file.replace(target / file.name)
            else:
                scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _flush(folder: Path) -> None:
    """Or a power cut could keep the new names and lose what is in the files."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def remove_stale_staging(folder: Path) -> None:
    """Remove what a killed `staged_folder` left in `folder`. The caller keeps writers out."""
    for path in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(path, ignore_errors=True)


def replace_text(path: Path, text: str) -> None:
    """Replace a small file in one step. The caller keeps other writers out."""
    scratch = path.with_name(f".{path.name}.new")
    with scratch.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)
