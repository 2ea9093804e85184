"""Ranking texts that are in no index, by the index's own search over a store in memory."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from xlnet_retrieval.encoder.cache import shared_encoder
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.builtin import model_for
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Document, Hit, Passage, is_blank
from xlnet_retrieval.search.pipeline import search
from xlnet_retrieval.search.query import UNREADABLE_NOTE, Query
from xlnet_retrieval.search.searcher import Searcher, ViewShard
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.search.spelling import with_corrections
from xlnet_retrieval.storage.lexical import files
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, language_named
from xlnet_retrieval.storage.schema import SCHEMA, Setting
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.storage.vectors.protocol import Vectors
from xlnet_retrieval.storage.view import View

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)

_ENCODED_AT_ONCE = 64  # texts


@dataclass(frozen=True)
class RankedText:
    """One of the texts given to `rerank`."""

    position: int  # in the list that was given
    score: float  # compares within one call
    passages: list[Passage]  # best first


def rerank(
    query: str,
    texts: Iterable[str | Document],
    k: int | None = None,
    *,
    encoder: "Encoder | None" = None,
    passages: int = 3,
    context: int = 0,
    language: str = DEFAULT_LANGUAGE,
) -> list[RankedText]:
    """Put texts of any length in order for a query, best first: all of them, or the best `k`.

    The scores are those of a default search of an index that holds just these texts, with the
    ranker scoring every one. Nothing is written to disk. Empty texts come last. Without `encoder`
    the default model for `language` is loaded, and kept for the next call.

    >>> texts = ["Rates go up in May.", "The ferry lost power near the reef."]
    >>> [text.position for text in rerank("why did the boat drift", texts)]
    [1, 0]
    """
    query = SearchOptions().checked_query(query)
    options = SearchOptions(k=k, passages=passages, context=context)
    language, documents = language_named(language), _documents(texts)
    hits = []
    if worded := [document for document in documents if not is_blank(document)]:
        options = replace(options, k=len(worded), rerank_depth=len(worded))
        hits = _hits(
            query, worded, encoder or shared_encoder(model_for(language)), language, options
        )
    # Equal texts share one hit, or the last bit of a sum would decide their order.
    found = {_content(documents[int(hit.id)]): hit for hit in hits}
    floor = min((hit.score for hit in hits), default=0.0) - 1
    ranked = [
        RankedText(
            at, *((hit.score, hit.passages) if (hit := found.get(_content(d))) else (floor, []))
        )
        for at, d in enumerate(documents)
    ]
    return sorted(ranked, key=lambda text: -text.score)[:k]


def _content(document: Document) -> tuple[object, ...]:
    return document.title, document.text, document.sections, document.page_starts


def _documents(texts: object) -> list[Document]:
    """Under their positions as ids, so that two with one id are both ranked."""
    keyed = isinstance(texts, Mapping) or hasattr(texts, "columns")  # its keys would be ranked
    if keyed or isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"texts is {type(texts).__name__}; give a list of strings")
    documents = []
    for position, text in enumerate(texts):
        if not isinstance(text, str | Document):
            raise InputError(f"text {position} is {type(text).__name__}; give it as a string")
        name = str(position)
        documents.append(Document(name, text) if isinstance(text, str) else replace(text, id=name))
    return documents


def _hits(
    query: str,
    documents: Sequence[Document],
    encoder: "Encoder",
    language: str,
    options: SearchOptions,
) -> list[Hit]:
    engine = encoder.engine
    if not (weights := engine.bundle.ranker):
        _warn_once(f"The model {encoder.name} has no KNRM ranker, so the scores are hybrid's")
    with _view(documents, engine, language) as view:
        encoded = Query.read_by(engine, query, language, engine.encode_query(query))
        if not encoded.trust:
            _warn_once(UNREADABLE_NOTE)
        searcher = Searcher([(None, ViewShard(view, Selection.of(options)))], engine=engine)
        (encoded,) = with_corrections(searcher, [encoded])
        return search(searcher, encoded, options, weights)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


@contextmanager
def _view(documents: Sequence[Document], engine: "Engine", language: str) -> Iterator[View]:
    from xlnet_retrieval.storage.vectors.exact import Flat

    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(f"{SCHEMA}; PRAGMA temp_store = MEMORY")
        store = Transaction(connection)
        store.set(Setting.LANGUAGE, language)
        for start in range(0, len(documents), _ENCODED_AT_ONCE):
            batch = documents[start : start + _ENCODED_AT_ONCE]
            for document, encoded in zip(batch, engine.encode_documents(batch), strict=True):
                if encoded.codes:  # control characters have no tokens
                    store.insert(document, "{}", encoded)
        exact = Flat.after(0, engine.head.dimension, None).synced(store)
        vectors = Vectors(store, (exact,), deleted=np.empty(0, np.int64))
        yield View(store, files.in_memory(store), vectors)
