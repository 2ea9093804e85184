"""A shard's draft: the copy that `reencode` fills with another model, and then switches to."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import keep_private, replace_text, writing
from xlnet_retrieval.index.folder import holds_store, is_part
from xlnet_retrieval.index.model_record import MODEL_FOLDER, EncoderCache
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Watermark
from xlnet_retrieval.storage.store import STORE_FILE

FOLDER = "reencode"
# Marks a complete draft, and holds a random id of the command that made it. The head's is written
# last and commits them all: any program that then opens the index finishes the switch.
READY_FILE = "ready"

_contents = attrgetter("metadata", "source", "content_hash")


def ready_mark(folder: Path) -> str:
    """Return the id with which a shard's draft is marked, or '' if it has none."""
    try:
        return (folder / FOLDER / READY_FILE).read_text("ascii")
    except OSError:
        return ""


def mark_ready(shard: Shard, mark: str) -> None:
    # A draft is private. Its files take the index's permissions, in case that is shared.
    for path in (shard.folder / FOLDER).rglob("*"):
        with suppress(OSError):  # a file system without modes
            shutil.copymode(shard.folder if path.is_dir() else shard.folder / STORE_FILE, path)
    replace_text(shard.folder / FOLDER / READY_FILE, mark)


@contextmanager
def opened(shard: Shard, encoders: EncoderCache | None = None) -> Iterator[Shard]:
    with closing(Shard(shard.folder / FOLDER, encoders or EncoderCache("cpu", "fp32"))) as draft:
        yield draft


def discard(shard: Shard) -> None:
    (shard.folder / FOLDER / STORE_FILE).unlink(missing_ok=True)  # first, so no half is ever opened
    shutil.rmtree(shard.folder / FOLDER, ignore_errors=True)


def drop_outdated(shard: Shard) -> None:
    """Erase from a shard's draft the documents that have since been changed or deleted."""
    if not holds_store(shard.folder / FOLDER):
        return discard(shard)
    with opened(shard) as draft:
        with shard.store.snapshot() as original, draft.store.transaction() as transaction:
            for entry in list(transaction.entries_after(Watermark())):
                current = original.entry(entry.id)
                if current is None or _contents(current) != _contents(entry):
                    transaction.delete(entry)
                    transaction.set(Setting.MUST_ERASE, True)
        draft.tidy(erase=True)


def switch_all(index: IndexShards, mark: str) -> None:
    """Put every draft that has this mark in its shard's place, and the head's last."""
    if is_part(index.folder):  # switched alone, it would leave the others with another model
        raise StorageError(
            f"{index.folder.parent} is switching to another model. Try again. If this lasts, run "
            "the reencode command on it again",
            path=index.folder,
        )
    if index.head.store.read_only:
        raise StorageError(
            f"{index.folder} is switching to another model. Try again. If this lasts, run any "
            "command on it with an account that can write to it",
            path=index.folder,
        )
    index.everywhere(_switch, mark)


def _switch(shard: Shard, mark: str) -> None:
    def is_due() -> bool:  # a slow program must not take the draft of a later command
        return ready_mark(shard.folder) == mark and holds_store(shard.folder / FOLDER)

    while is_due():
        # A ChangedError means that another program is doing the same.
        with suppress(ChangedError), closing(Shard(shard.folder, shard.encoders)) as current:
            current.views.take_over(shard.folder / FOLDER, is_due, partial(_take_model, shard))
    if ready_mark(shard.folder) == mark:  # a kill left it half removed
        with writing(shard.folder):
            (shard.folder / FOLDER / READY_FILE).unlink(missing_ok=True)
        discard(shard)
    keep_private(shard.folder)


def _take_model(shard: Shard) -> None:
    """Replace the shard's copy of the model with the draft's, and remove the draft."""
    old, new = shard.folder / MODEL_FOLDER, shard.folder / FOLDER / MODEL_FOLDER
    with opened(shard) as draft:
        is_copied = draft.model.copied
    if new.exists() or not is_copied:
        shutil.rmtree(old, ignore_errors=True)
    if new.exists():
        new.rename(old)
    discard(shard)
