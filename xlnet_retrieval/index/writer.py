"""Adding documents: batch by batch, encode what is new and commit it whole."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.storage.encoded import Encoded
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.transaction import Transaction, content_hash, metadata_json

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine

# Seconds of encoding on a small CPU, which is all that a kill can lose.
BATCH_CHARACTERS = 300_000
BATCH_DOCUMENTS = 5_000

Progress = Callable[[int, float], None]


@dataclass
class AddSummary:
    """What `Index.add` did."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0  # the same title and text; new metadata is still stored
    empty: list[str] = field(default_factory=list)  # ids with no text, which are not kept
    repeated: list[str] = field(default_factory=list)  # ids given again; the later one is kept
    clashes: list[str] = field(default_factory=list)  # a message for each document left out


@dataclass(frozen=True)
class _Incoming:
    document: Document
    metadata: str
    content: bytes


def is_blank(document: Document) -> bool:
    return not document.text.strip() and not document.title.strip()


def _clashes(item: _Incoming, old: Entry | None) -> bool:
    """A file never takes over an id from elsewhere, unless the text shows that it has moved."""
    source = item.document.source
    return bool(old and source and source != old.source and item.content != old.content_hash)


class Writer:
    """One call of `add`. The caller holds the index's write lock."""

    def __init__(
        self,
        store: Store,
        engine: Callable[[], "Engine"],
        committed: Callable[[], None],
        progress: Progress | None,
    ) -> None:
        self._store, self._engine, self._committed = store, engine, committed
        self._progress = progress
        self._seen: set[str] = set()
        self._summary = AddSummary()

    def add(self, documents: Iterable[Document]) -> AddSummary:
        for batch in _batches(documents):
            encodings = self._encodings(batch)
            with self._store.transaction() as transaction:
                for item in batch:
                    self._write(transaction, item, encodings)
            self._committed()
        return self._summary

    def _encodings(self, batch: list[_Incoming]) -> dict[bytes, Encoded]:
        """By content, so that a moved or copied document is not encoded again."""
        known: dict[bytes, Encoded] = {}
        fresh: dict[bytes, Document] = {}
        touched: set[str] = set()  # ids whose stored entry this batch may replace
        with self._store.snapshot() as snapshot:
            for item in batch:
                document = item.document
                old = None if document.id in touched else snapshot.entry(document.id)
                if _clashes(item, old):
                    pass
                elif old and old.content_hash == item.content:
                    touched.add(document.id)  # its source may change
                else:
                    touched.add(document.id)
                    if twin := snapshot.entry_with_content(item.content):
                        known[item.content] = snapshot.encoded(twin)
                    elif not is_blank(document):
                        fresh[item.content] = document
        if self._progress:
            passed = _characters(item.document for item in batch) - _characters(fresh.values())
            self._progress(0, passed)
        if fresh:  # an unchanged corpus does not even load the model
            encoded = self._engine().encode_documents(list(fresh.values()), self._progress)
            known.update(zip(fresh, encoded, strict=True))
        return known

    def _write(self, store: Transaction, item: _Incoming, encodings: dict[bytes, Encoded]) -> None:
        document, summary = item.document, self._summary
        old = store.entry(document.id)
        if old and _clashes(item, old):
            summary.clashes.append(
                f"{document.source}: the id {document.id!r} already belongs to "
                f"{old.source or 'a document added from Python'}. Delete that one first, "
                "give this one another id, or index a folder that holds both."
            )
            return
        again = document.id in self._seen
        if again:
            summary.repeated.append(document.id)
        self._seen.add(document.id)

        if old and old.content_hash == item.content:
            summary.unchanged += 1
            source = old.source if again else document.source or old.source
            if (item.metadata, source) != (old.metadata, old.source):
                store.relabel(old, item.metadata, source)
            return
        if old:
            store.delete(old)
        # Control characters are not blank, yet they have no tokens.
        if is_blank(document) or not encodings[item.content].codes:
            summary.empty.append(document.id)
            return
        store.insert(document, item.metadata, encodings[item.content])
        summary.replaced += bool(old)
        summary.added += not old


def _characters(documents: Iterable[Document]) -> int:
    return sum(len(document.title) + len(document.text) for document in documents)


def _batches(documents: Iterable[Document]) -> Iterator[list[_Incoming]]:
    batch: list[_Incoming] = []
    size = 0
    try:
        for number, document in enumerate(documents):
            if not isinstance(document, Document):
                raise InputError(
                    f"item {number} is {type(document).__name__}; "
                    "give Document(id=..., text=...) objects"
                )
            batch.append(_Incoming(document, metadata_json(document), content_hash(document)))
            size += _characters([document])
            if size >= BATCH_CHARACTERS or len(batch) >= BATCH_DOCUMENTS:
                yield batch
                batch, size = [], 0
    except Exception:
        yield batch  # what came before a bad document is kept
        raise
    if batch:
        yield batch
