"""Compaction, checking and repair of an index."""

import logging
import sqlite3
from collections.abc import Iterator

from xlnet_retrieval.errors import RetrievalError, StorageError, check_command
from xlnet_retrieval.storage.lexical.bm25 import InvertedIndex
from xlnet_retrieval.storage.lexical.files import unit_starts
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import (
    Entry,
    Snapshot,
    Watermark,
    content_hash,
    damaged_document,
)
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.view import Views

logger = logging.getLogger(__name__)

# The share of deleted passages at which everything is written anew. So the cost of doing that is
# always in proportion to what was deleted.
MOST_DELETED = 0.2
_READER_MILLISECONDS = 10_000  # how long erasing waits for a search that reads the old text


def reclaim(store: Store, views: Views, *, erase: bool = True) -> None:
    """Give back the disk space of deleted documents, and with `erase` remove their last traces.

    For the writer only. Its work is committed already, so a disk too full for this only gets a
    warning.
    """
    with store.snapshot() as snapshot:
        deleted = snapshot.passages_deleted_after(snapshot.setting(Setting.COMPACTED) or 0)
        due = deleted and deleted >= MOST_DELETED * (deleted + snapshot.totals()["passages"])
        must_erase = snapshot.setting(Setting.MUST_ERASE)
    try:
        views.sweep()
        if due or (erase and must_erase):
            _compact(store, views, erase=bool(must_erase))
        else:
            store.shrink(repack=False)
    except StorageError as error:
        logger.warning("Deleted text is still in the files, until the next write: %s", error)


def _compact(store: Store, views: Views, *, erase: bool, damaged: bool = False) -> None:
    """Write the store and the derived files anew. With `erase`, no old text is left in any file."""
    if erase:
        with store.transaction() as transaction:
            transaction.erase_retired()
    views.rebuild(damaged=damaged)
    store.shrink(repack=True)
    is_read = erase and not store.empty_log(_READER_MILLISECONDS)
    if is_read:
        logger.warning("Deleted text is still in the files, since another program is reading them")
    with store.transaction() as transaction:
        transaction.set(Setting.COMPACTED, transaction.watermark().deletion)
        transaction.set(Setting.MUST_ERASE, is_read)


def find_errors(store: Store, views: Views, dimension: int, *, repair: bool = False) -> list[str]:
    """Verify the store and its derived files, and return a sentence for each error.

    `repair` first rebuilds the derived files. For that, the caller holds the write lock.
    """
    with store.snapshot() as snapshot:
        found = list(_store_errors(snapshot, dimension))
        remedy = check_command(snapshot.folder(), repair=True)
    if not found:  # nothing is derived from a damaged store
        if repair:
            with store.transaction() as transaction:
                transaction.rebuild_fields()
            _compact(store, views, erase=True, damaged=True)
        found = [f"{error} Run: {remedy}" for error in _derived_errors(views)]
    return found


def _derived_errors(views: Views) -> list[str]:
    if found := views.file_errors():
        return found
    views.sync()
    with views.current() as view:
        found = list(_inverted_index_errors(view.inverted, view.snapshot))
        if not view.snapshot.fields_are_in_sync():
            found.append("The table of metadata fields does not hold what the documents do.")
        return found


def _store_errors(snapshot: Snapshot, width: int) -> Iterator[str]:
    if errors := snapshot.integrity_errors():
        remedy = "Restore a copy, or index the corpus into a new folder."
        yield f"The store is damaged ({errors[0]}). {remedy}"
        return
    encoded_up_to = snapshot.encoded_up_to()
    for entry in snapshot.entries_after(Watermark()):
        if not _is_whole(snapshot, entry, width, is_pending=entry.number > encoded_up_to):
            yield damaged_document(entry.id)


def _is_whole(snapshot: Snapshot, entry: Entry, width: int, *, is_pending: bool) -> bool:
    try:
        document, bounds = snapshot.document(entry), snapshot.spans(entry)
        return bool(
            content_hash(document) == entry.content_hash
            and bounds.shape == (entry.passages, 2)
            and 0 <= bounds.min() <= bounds.max() <= len(document.text)
            and (is_pending or _has_its_encoding(snapshot, entry, width))
        )
    except (TypeError, ValueError, RetrievalError, sqlite3.DatabaseError):  # a missing or bad row
        return False


def _has_its_encoding(snapshot: Snapshot, entry: Entry, width: int) -> bool:
    if (encoded := snapshot.verified(entry)) is None:
        return False
    fits = (encoded.vector.shape, encoded.vectors.shape) == ((width,), (entry.passages, width))
    return fits and encoded.tokens == snapshot.tokens(entry)


def _inverted_index_errors(inverted: InvertedIndex, snapshot: Snapshot) -> Iterator[str]:
    """Check that each BM25 index holds as many units as the stored documents call for."""
    numbers, expected = [], [0] * len(inverted)
    for entry in snapshot.entries_after(Watermark()):
        numbers.append(entry.number)
        for size, (_, firsts) in enumerate(unit_starts(entry.passages)):
            expected[size] += len(firsts)
    for name, bm25, count in zip(InvertedIndex._fields, inverted, expected, strict=True):
        if not len(bm25) == bm25.count_within(numbers) == count:
            yield f"The inverted index of {name} does not hold what the store does."
