"""What the adapters share: opening an index, adding to it, and checking search options."""

import logging
import os
from collections.abc import Iterable, Mapping

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.options import OPTIONS
from xlnet_retrieval.records import Document

logger = logging.getLogger(__name__)

IndexSource = Index | str | os.PathLike[str]


def as_index(index: object) -> Index:
    if isinstance(index, str | os.PathLike):
        return Index.open(index)
    if not isinstance(index, Index):
        raise ConfigError(f"index is {type(index).__name__}; give an Index, or its folder")
    return index


def require_search_options(options: Mapping[str, object], own: str) -> None:
    """Refuse a keyword that `Index.search` does not take. `own` names the retriever's own."""
    if unknown := options.keys() - (OPTIONS.keys() - {"k"}):
        raise ConfigError(
            f"XLNetRetriever has no option {min(unknown)}. It takes {own} "
            "and the keywords of Index.search, such as where"
        )


def add_and_warn(index: Index, documents: Iterable[Document]) -> None:
    """Add documents and log those that were left out, since an adapter returns no summary."""
    summary = index.add(documents)
    for ids, fate in (
        (summary.empty, "were empty, and are left out"),
        (summary.repeated, "replaced an earlier one with the same id"),
    ):
        if ids:
            logger.warning("%d of the documents %s (such as %r)", len(ids), fate, ids[0])
