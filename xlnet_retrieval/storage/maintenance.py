"""Looking after an index: giving back the space of deleted documents, checking and repairing."""

import logging

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.storage.integrity import inverted_index_errors, store_errors
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.view import Views

logger = logging.getLogger(__name__)

# The share of deleted passages at which everything is written anew. So the cost of doing that is
# always in proportion to what was deleted.
MOST_DELETED = 0.2
_COMPACTED = "compacted"  # a setting: the last deletion whose space was given back in full
_REPAIR = "Run: xlnet-retrieve check --repair"


def reclaim(store: Store, views: Views) -> None:
    """For the writer, whose work is committed already: a disk too full for this is no failure."""
    with store.snapshot() as snapshot:
        deleted = snapshot.passages_deleted_after(snapshot.setting(_COMPACTED) or 0)
        due = deleted and deleted >= MOST_DELETED * (deleted + snapshot.totals()["passages"])
    try:
        views.sweep()
        store.shrink(repack=False)
        if due:
            views.rebuild()
            _repack(store)
    except StorageError as error:
        logger.warning("The space of deleted documents is not all given back yet: %s", error)


def _repack(store: Store) -> None:
    store.shrink(repack=True)
    with store.transaction() as transaction:
        transaction.set(_COMPACTED, transaction.watermark().deletion)


def find_errors(store: Store, views: Views, dimension: int, *, repair: bool = False) -> list[str]:
    """With `repair`, the caller holds the write lock."""
    with store.snapshot() as snapshot:
        found = list(store_errors(snapshot, dimension))
    if not found:  # nothing is derived from a damaged store
        if repair:
            views.rebuild(damaged=True)
            _repack(store)
        found = [f"{fault} {_REPAIR}" for fault in _derived_errors(views)]
    return found


def _derived_errors(views: Views) -> list[str]:
    if found := views.file_errors():
        return found
    views.sync()
    with views.current() as view:
        return list(inverted_index_errors(view.inverted, view.snapshot))
