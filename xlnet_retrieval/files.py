"""Atomic writes of files and folders, and the lock that admits one writer."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from xlnet_retrieval.errors import LockedError, StorageError

if TYPE_CHECKING:
    from filelock import BaseFileLock

# What file managers leave behind in a folder that their user takes to be empty.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_STAGING = ".staging-"
_DRAFTS = f".{'[0-9a-f]' * 16}.tmp"
_WINDOWS = os.name == "nt"
_RENAME_TRIES, _RENAME_PAUSE_SECONDS = 100, 0.02


def is_vacant(folder: Path, ours: Collection[str] = ()) -> bool:
    """Whether `folder` is missing, or a folder with nothing of the user's in it."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name in _LITTER or entry.name in ours or entry.name.startswith(_STAGING)
        for entry in folder.iterdir()
    )


def is_writable(folder: Path) -> bool:
    """Whether this program may create files in `folder`."""
    if not _WINDOWS:
        return os.access(folder, os.W_OK)
    # There `os.access` ignores access lists, and `tempfile` believes it and retries for hours.
    probe = folder / f"{_STAGING}{uuid.uuid4().hex}"
    try:
        probe.touch(exist_ok=False)
    except OSError as error:
        return error.errno == errno.ENOSPC
    with suppress(OSError):  # a virus scanner may have it open
        probe.unlink()
    return True


def make_private_folder(folder: Path) -> None:
    """Make a folder that only its owner can enter, or make an existing one so."""
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # a file system without modes, or another account's folder
        folder.chmod(0o700)


def keep_private(folder: Path) -> None:
    """If only its owner can enter `folder`, close everything in it to others too."""
    with suppress(OSError):
        if _WINDOWS or folder.stat().st_mode & 0o077:  # on Windows, files inherit access lists
            return
        for path in folder.rglob("*"):
            with suppress(OSError):
                if (mode := path.lstat().st_mode) & 0o077 and not path.is_symlink():
                    path.chmod(mode & 0o700)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a `StorageError` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as with `| head`
    except OSError as error:
        raise StorageError(f"{path}: cannot write: {error.strerror or error}", path=path) from error


def take_lock(folder: Path, name: str, refusal: str) -> "BaseFileLock":
    """Take the lock file `name` below `folder` at once, or refuse. The caller releases it."""
    from filelock import FileLock, Timeout  # imported here, so that a search starts faster

    lock = FileLock(folder / name)
    with writing(folder):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise LockedError(refusal, path=folder) from None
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
    """Flush a folder's files to disk.

    Call it before the rename, or a power cut could leave empty files.
    """
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def remove_stale_staging(folder: Path) -> None:
    """Remove what a killed `staged_folder` left in `folder`. The caller keeps writers out."""
    for path in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def replacing(*paths: Path, private: bool = False) -> Iterator[list[BinaryIO]]:
    """Open a draft of each file. The drafts take the files' places only if the block succeeds.

    A file that exists keeps its mode. With `private`, only its owner can read a new one. Errors in
    opening and renaming become a `StorageError`, and the block's errors pass through.
    """
    targets = [Path(os.path.realpath(path)) for path in paths]  # a link keeps pointing at its file
    drafts = [target.with_name(f".{os.urandom(8).hex()}.tmp") for target in targets]
    with ExitStack() as stack:
        files: list[BinaryIO] = []
        for path, draft in zip(paths, drafts, strict=True):
            with writing(path):
                if path.exists() and not path.is_file():
                    raise StorageError(
                        f"{path} is a folder, pipe or device. Name a file", path=path
                    )
                if not draft.parent.exists():
                    raise StorageError(
                        f"{path}: the folder {path.parent} does not exist. "
                        "Create it, or choose another path",
                        path=path,
                    )
                mode = 0o600 if private or path.exists() else 0o666
                files.append(open(draft, "xb", opener=partial(os.open, mode=mode)))  # noqa: SIM115
            stack.callback(_discard, files[-1], draft)
        yield files
        with writing(paths[0]):
            for file, draft, target in zip(files, drafts, targets, strict=True):
                file.flush()
                os.fsync(file.fileno())
                file.close()
                with suppress(OSError):  # no old file, or a file system without modes
                    shutil.copymode(target, draft)
            # A kill between two renames must not leave an old file beside a new one.
            for target in targets[1:]:
                target.unlink(missing_ok=True)
            for draft, target in zip(drafts, targets, strict=True):
                _rename(draft, target)


def _rename(draft: Path, target: Path) -> None:
    """Move a draft over its file. Windows refuses while the file is open, so wait for readers."""
    for _ in range(_RENAME_TRIES if _WINDOWS else 0):
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(_RENAME_PAUSE_SECONDS)
    draft.replace(target)


def remove_stale_drafts(folder: Path) -> None:
    """Remove what a killed `replacing` left in `folder`. The caller keeps writers out."""
    for path in folder.glob(_DRAFTS):
        with suppress(OSError):
            path.unlink()


def _discard(file: BinaryIO, draft: Path) -> None:
    with suppress(OSError):  # closing writes, and the disk may be full
        file.close()
    draft.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    """Replace a small file in one step."""
    with replacing(path) as (file,), writing(path):
        file.write(text.encode())
