"""The Milvus vector store: a collection that is derived from SQLite.

It has a row for each passage, and one for its watermark. Filters name only document numbers, so
none of the user's text reaches Milvus.
"""

import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, VectorBatch, Watermark
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.int8 import as_unit, unit_vectors
from xlnet_retrieval.storage.vectors.milvus_client import CALL_SECONDS, MilvusConnection
from xlnet_retrieval.storage.vectors.protocol import (
    Gpu,
    Saved,
    VectorPart,
    VectorStore,
    by_document,
)

logger = logging.getLogger(__name__)

# Raise it when the collection's fields change: a new one is then filled.
VERSION = 1
MOST_RESULTS = 16384  # the server's limit
_ROWS_AT_ONCE = 2048  # a request may hold 64 MB
_NUMBERS_AT_ONCE = 50_000
_ROWS_A_DOCUMENT = 8  # how many to ask for, for each document still wanted
_STATE_ROW = 0  # passages and documents count from 1
_READING = {"consistency_level": "Strong", "timeout": CALL_SECONDS}  # the default is seconds stale


@dataclass(frozen=True)
class Address:
    """Where an index's vectors are, as the store records it."""

    uri: str
    collection: str
    folder: str  # of the index that writes to it, so that a copy leaves it alone
    version: int = VERSION

    @classmethod
    def new(cls, uri: str, folder: Path) -> "Address":
        return cls(uri, f"xlnet_{uuid.uuid4().hex}", str(folder))


def _chunks(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[at : at + _NUMBERS_AT_ONCE] for at in range(0, len(numbers), _NUMBERS_AT_ONCE))


def _listed(numbers: Iterable[int]) -> str:
    return f"document in {json.dumps(list(numbers))}"  # Milvus Lite takes no templates


@dataclass
class _Collection(VectorPart):
    """A collection, searched as one part."""

    connection: MilvusConnection
    name: str
    last_document: int

    def nearest_documents(
        self, queries: np.ndarray, count: int, among: np.ndarray | None, deleted: np.ndarray
    ) -> list[dict[int, float]]:
        if among is None:
            return self._nearest(queries, count, "", deleted.tolist())
        found: list[dict[int, float]] = [{} for _ in queries]
        for some in _chunks(np.setdiff1d(among, deleted).tolist()):
            lists = self._nearest(queries, count, f" and {_listed(some)}", [])
            found = [earlier | own for earlier, own in zip(found, lists, strict=True)]
        return found

    def _nearest(
        self, queries: np.ndarray, count: int, condition: str, skipped: list[int]
    ) -> list[dict[int, float]]:
        """Search for all at once. Where long documents fill a list, search on without them."""
        wanted = f"document > 0 and document <= {self.last_document}{condition}"
        with self.connection.client() as client:
            lists = client.search(
                self.name,
                queries.tolist(),
                filter=f"{wanted} and not ({_listed(skipped)})" if skipped else wanted,
                limit=min(_ROWS_A_DOCUMENT * count + 32, MOST_RESULTS),
                output_fields=["document"],
                search_params={"metric_type": "IP"},
                **_READING,
            )
        found: list[dict[int, float]] = [{} for _ in queries]
        for query, hits, own in zip(queries, lists, found, strict=True):
            for hit in hits:
                own.setdefault(int(hit["entity"]["document"]), float(hit["distance"]))
            if 0 < len(own) < count:
                own |= self._nearest(query[None], count - len(own), condition, [*skipped, *own])[0]
        return found

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        blobs = snapshot.passage_vectors(n for entry in entries for n in entry.passage_numbers)
        return by_document(np.einsum("nd,d->n", unit_vectors(blobs, len(query)), query), entries)


class MilvusStore(VectorStore):
    """Vectors on one Milvus server."""

    def __init__(self, uri: str, folder: Path, store: Store, width: int) -> None:
        self._connection, self._folder = MilvusConnection(uri), folder
        self._store, self._width = store, width
        self._seen: tuple[object, Saved] = (None, Saved())

    def saved(self, snapshot: Snapshot, gpu: Gpu | None) -> Saved:
        location = Address(**snapshot.setting(Setting.VECTORS))
        key = location, self._connection.failures  # after one, the collection may be gone
        if (key, snapshot.vector_watermark()) != (self._seen[0], self._seen[1].mark):
            saved = Saved()
            if (mark := self._mark(location)) is not None:
                part = _Collection(self._connection, location.collection, mark.document)
                saved = Saved((part,), mark, mark.deletion)
            elif self._seen != (key, saved):
                logger.warning(
                    "%s Searching in memory until the next write.", self._missing(location)
                )
            self._seen = (key, saved)
        return self._seen[1]

    def sync(self, snapshot: Snapshot, gpu: int | None, *, more_to_come: bool) -> None:
        location = Address(**snapshot.setting(Setting.VECTORS))
        seen = self._mark(location)
        ours = (location.folder, location.version) == (str(self._folder), VERSION)
        if ours and (seen is None or seen.precedes(snapshot.vector_watermark())):
            self._fill(location, snapshot, seen)
        else:
            self.move_in(snapshot)
            logger.info(
                "This index was copied, moved or restored, so it has a new Milvus collection. "
                "Drop %s if nothing else uses it.",
                location.collection,
            )

    def rebuild(self, snapshot: Snapshot, gpu: int | None, *, damaged: bool) -> None:
        """Fill a new collection if `damaged`. Milvus drops deleted rows by itself."""
        if damaged:
            old = Address(**snapshot.setting(Setting.VECTORS))
            self.move_in(snapshot)
            if old.folder == str(self._folder):
                with self._connection.client() as client:
                    client.drop_collection(old.collection, timeout=CALL_SECONDS)

    def move_in(self, snapshot: Snapshot) -> None:
        """Fill a new collection, and only then send readers to it."""
        location = Address.new(self._connection.uri, self._folder)
        self._fill(location, snapshot, None)
        with self._store.transaction() as transaction:
            transaction.set(Setting.VECTORS, asdict(location))

    def errors(self, snapshot: Snapshot) -> list[str]:
        location = Address(**snapshot.setting(Setting.VECTORS))
        if (seen := self._mark(location)) is None:
            return [self._missing(location)]
        with self._connection.client() as client:
            (held,) = client.query(location.collection, "document > 0", ["count(*)"], **_READING)
        snapshot.renew()
        mark = snapshot.vector_watermark()
        subject = f"The Milvus collection {location.collection}"
        if not seen.precedes(mark):
            return [f"{subject} is of a later state of this index."]
        if seen == mark and held["count(*)"] != snapshot.passages_after(0):
            return [f"{subject} does not hold what the store does."]
        return []

    def close(self) -> None:
        self._connection.close()

    def _missing(self, location: Address) -> str:
        return f"Milvus at {location.uri} lacks the collection {location.collection}."

    def _mark(self, location: Address) -> Watermark | None:
        """Return the collection's watermark, or None if there is no collection that we can read."""
        with self._connection.client() as client:
            name = location.collection
            if location.version != VERSION or not client.has_collection(name, timeout=CALL_SECONDS):
                return None
            if not client.list_indexes(name, timeout=CALL_SECONDS):  # a kill while it was made
                return None
            # An account that may only read is not allowed to load, even what is loaded already.
            if client.get_load_state(name, timeout=CALL_SECONDS)["state"].name != "Loaded":
                client.load_collection(name, timeout=None)  # a large one takes its time
            rows = client.query(name, f"passage == {_STATE_ROW}", ["state"], **_READING)
        return Watermark(*json.loads(rows[0]["state"])["mark"]) if rows else None

    def _fill(self, location: Address, snapshot: Snapshot, seen: Watermark | None) -> None:
        """Apply the changes after `seen`, making the collection first if that is None.

        It is safe to repeat: rows are keyed by passage, and the watermark is written last.
        """
        if seen == (mark := snapshot.vector_watermark()):
            return
        with self._connection.client() as client:

            def upsert(rows: list[dict[str, Any]]) -> None:
                client.upsert(location.collection, rows, timeout=CALL_SECONDS)

            if seen is None:
                self._create(client, location.collection)
                seen = Watermark(0, mark.deletion)
            for some in _chunks(snapshot.deletions_after(seen)):
                client.delete(location.collection, filter=_listed(some), timeout=CALL_SECONDS)
            for batch in snapshot.vectors_after(seen.document):
                for rows in _rows(batch):
                    upsert(rows)
                if (last := int(batch.documents[-1])) < mark.document:
                    upsert([self._state_row(Watermark(last, mark.deletion))])
            upsert([self._state_row(mark)])

    def _state_row(self, mark: Watermark) -> dict[str, Any]:
        state, vector = json.dumps({"version": VERSION, "mark": mark}), [0.0] * self._width
        return {"passage": _STATE_ROW, "document": 0, "vector": vector, "state": state}

    def _create(self, client: Any, name: str) -> None:
        from pymilvus import DataType

        schema = client.create_schema(auto_id=False)
        schema.add_field("passage", DataType.INT64, is_primary=True)
        schema.add_field("document", DataType.INT64)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self._width)
        schema.add_field("state", DataType.VARCHAR, max_length=256)
        indexes = client.prepare_index_params()
        indexes.add_index("vector", index_type="AUTOINDEX", metric_type="IP")
        client.drop_collection(name, timeout=CALL_SECONDS)
        client.create_collection(name, schema=schema, index_params=indexes, timeout=CALL_SECONDS)


def _rows(batch: VectorBatch) -> Iterator[list[dict[str, Any]]]:
    documents = np.repeat(batch.documents, batch.counts)
    shifts = batch.firsts - (batch.counts.cumsum() - batch.counts)
    passages = np.repeat(shifts, batch.counts) + np.arange(len(documents))
    for start in range(0, len(documents), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        columns = (passages[some], documents[some], as_unit(batch.rows[some]))
        yield [
            {"passage": passage, "document": document, "vector": vector, "state": ""}
            for passage, document, vector in zip(*(c.tolist() for c in columns), strict=True)
        ]
