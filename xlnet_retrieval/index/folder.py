"""An index's folder: making it, recognising it, and the lock that admits one writer."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from xlnet_retrieval.errors import LockedError, StorageError
from xlnet_retrieval.files import (
    is_vacant,
    keep_private,
    make_private_folder,
    remove_stale_staging,
    staged_folder,
    take_lock,
    writing,
)
from xlnet_retrieval.index.model_record import MODEL_FOLDER
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.store import STORE_FILE, create_store
from xlnet_retrieval.storage.view import LEXICAL_FOLDER

WRITE_LOCK, TURN_LOCK = "write.lock", "turn.lock"
SHARDS_FILE, HEAD_FOLDER = "shards.json", "shard-head"  # in the folder of a sharded index
_TURN_SECONDS = 300  # a turn that compresses the vectors of a large index takes minutes
# Marks an index that is being made, so that what a kill leaves is known to be ours.
_UNFINISHED = ".xlnet-index-unfinished"
_PARTS = (MODEL_FOLDER, LEXICAL_FOLDER)


def holds_store(folder: Path) -> bool:
    return (folder / STORE_FILE).is_file()


def holds_shards(folder: Path) -> bool:
    return (folder / SHARDS_FILE).is_file()


def holds_index(folder: Path) -> bool:
    return holds_store(folder) or holds_shards(folder)


def head_folder(folder: Path) -> Path:
    return folder / HEAD_FOLDER if holds_shards(folder) else folder


def index_command(folder: object, *arguments: object) -> str:
    """Spell an `index` command for a message. Without --index it would change the default one."""
    return shlex.join(map(str, ("xlnet-retrieve", "index", *arguments, "--index", folder)))


def is_part(folder: Path) -> bool:
    """Whether a folder is a shard or the head of the index around it."""
    return bool(re.fullmatch(r"shard-(\d+|head)", folder.name)) and holds_shards(folder.parent)


def require_whole(folder: Path) -> None:
    """Refuse to write to one shard of an index, which would bypass the index's lock."""
    if is_part(folder) and folder.name != HEAD_FOLDER:
        raise StorageError(
            f"{folder} is a part of the sharded index {folder.parent}. Write to that",
            path=folder,
        )


def no_index(folder: object) -> StorageError:
    """The error for a folder that should hold an index, with advice that will work there."""
    path = Path(str(folder)).expanduser()
    if (path / LEXICAL_FOLDER).is_dir() and not (path / _UNFINISHED).exists():
        return StorageError(
            f"{folder} has lost {STORE_FILE}, which held its documents. Put that file back from a "
            "backup, or remove the folder and build the index again.",
            path=path,
        )
    return StorageError(
        f"{folder} holds no index. Build one with: "
        + index_command(folder if _has_room(path) else "NEW_FOLDER", "CORPUS"),
        path=path,
    )


def _has_room(folder: Path) -> bool:
    leftovers = (_UNFINISHED, *_PARTS) if (folder / _UNFINISHED).exists() else ()
    return is_vacant(folder, ours=[WRITE_LOCK, TURN_LOCK, HEAD_FOLDER, *leftovers])


def require_vacant(folder: Path) -> None:
    """Refuse a folder that neither holds an index nor can take one."""
    # Another program may have finished an index here since the caller looked.
    if not _has_room(folder) and not holds_index(folder):
        if (folder / LEXICAL_FOLDER).is_dir():
            raise no_index(folder)
        what = "is not empty and holds no index" if folder.is_dir() else "is a file"
        raise StorageError(f"{folder} {what}. Choose a new or empty folder for the index.")


@contextmanager
def write_lock(folder: Path, *, brief: bool = False) -> Iterator[None]:
    """Take the write lock. Wait if its holder is `brief`, as a watcher is, and else refuse.

    Every writer first waits for the turn lock. A brief one keeps that until it is done.
    """
    from filelock import FileLock, Timeout  # imported here, so that a search starts faster

    refusal = (
        f"{folder} is being written by another program. Try again when it has finished; "
        "searching works meanwhile."
    )
    turn = FileLock(folder / TURN_LOCK)
    with ExitStack() as held:
        with writing(folder):
            try:
                turn.acquire(timeout=_TURN_SECONDS, poll_interval=0.01)
            except Timeout:
                raise LockedError(refusal, path=folder) from None
        held.callback(turn.release)
        held.callback(take_lock(folder, WRITE_LOCK, refusal).release)
        if not brief:
            turn.release()
        yield


def make_index_folder(
    folder: Path, settings: Mapping[Setting, object], save_model: Callable[[Path], object] | None
) -> None:
    """Make an empty index that only its owner can read, unless another program just has."""
    make_private_folder(folder)
    with write_lock(folder), writing(folder):
        if holds_store(folder):
            return
        if (folder / _UNFINISHED).exists():
            for part in _PARTS:
                shutil.rmtree(folder / part, ignore_errors=True)
        remove_stale_staging(folder)
        (folder / _UNFINISHED).touch()
        with staged_folder(folder) as scratch:
            if save_model:
                save_model(scratch / MODEL_FOLDER)
            (scratch / LEXICAL_FOLDER).mkdir()
            create_store(scratch, settings)
        (folder / _UNFINISHED).unlink()
        keep_private(folder)
