"""An index's folder: making it, recognising it, and the lock that admits one writer."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import (
    is_vacant,
    remove_stale_staging,
    staged_folder,
    take_lock,
    writing,
)
from xlnet_retrieval.index.model_record import MODEL_FOLDER, ModelRecord
from xlnet_retrieval.storage.store import STORE_FILE, create_store
from xlnet_retrieval.storage.view import LEXICAL_FOLDER

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

WRITE_LOCK = "write.lock"
# There while an index is laid out, so that the parts which a kill leaves are known to be ours.
_UNFINISHED = ".xlnet-index-unfinished"
_PARTS = (MODEL_FOLDER, LEXICAL_FOLDER)


def holds_index(folder: Path) -> bool:
    return (folder / STORE_FILE).is_file()


def require_vacant(folder: Path) -> None:
    leftovers = (_UNFINISHED, *_PARTS) if (folder / _UNFINISHED).exists() else ()
    # Another program may have finished an index here since the caller looked.
    if not is_vacant(folder, ours=[WRITE_LOCK, *leftovers]) and not holds_index(folder):
        what = "is not empty and holds no index" if folder.is_dir() else "is a file"
        raise StorageError(f"{folder} {what}. Choose a new or empty folder for the index.")


@contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    refusal = (
        f"{folder} is being written by another program. Try again when it has finished; "
        "searching works meanwhile."
    )
    lock = take_lock(folder, WRITE_LOCK, refusal)
    try:
        yield
    finally:
        lock.release()


def lay_out(folder: Path, encoder: "Encoder", language: str) -> None:
    """Make an empty index, unless another program just has."""
    from xlnet_retrieval.encoder.encoder import engine_of

    record, ranker = ModelRecord.of(encoder), engine_of(encoder).bundle.ranker
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with write_lock(folder), writing(folder):
        if holds_index(folder):
            return
        if (folder / _UNFINISHED).exists():
            for part in _PARTS:
                shutil.rmtree(folder / part, ignore_errors=True)
        remove_stale_staging(folder)
        (folder / _UNFINISHED).touch()
        with staged_folder(folder) as scratch:
            if record.copied:
                encoder.save(scratch / MODEL_FOLDER)
            (scratch / LEXICAL_FOLDER).mkdir()
            settings = {
                "index_id": uuid.uuid4().hex,
                "model": asdict(record),
                "ranker": ranker and ranker.to_json(),
                "language": language,
            }
            create_store(scratch, settings)
        (folder / _UNFINISHED).unlink()
