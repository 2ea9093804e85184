"""A store of made-up vectors, with no model, and what exact search says of it."""

from pathlib import Path

import numpy as np

from xlnet_retrieval import Document
from xlnet_retrieval.encoder.head import quantise
from xlnet_retrieval.records import Encoded
from xlnet_retrieval.storage.store import STORE_FILE, Store, create_store
from xlnet_retrieval.storage.vectors import ivf_files
from xlnet_retrieval.storage.view import Views

WIDTH = 16


def compress_early(monkeypatch):
    monkeypatch.setattr(ivf_files, "EXACT_PASSAGES", 1000)
    monkeypatch.setattr(ivf_files, "UNSAVED_PASSAGES", 300)


class Stored:
    """`rows` holds each document's vectors by its number, as floats of unit length."""

    def __init__(self, folder, seed=0):
        self.folder, self.rng, self.rows = Path(folder), np.random.default_rng(seed), {}
        self.topics = np.random.default_rng(0).normal(size=(12, WIDTH))
        if not (self.folder / STORE_FILE).exists():
            (self.folder / "lexical").mkdir(parents=True)
            create_store(self.folder, {"index_id": f"made-up-{seed}", "language": "english"})
        self.store = Store(self.folder)
        self.views = Views(self.folder, self.store, WIDTH)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.views.close()
        self.store.close()

    def vectors(self, count):
        topic = self.topics[self.rng.integers(len(self.topics))]
        vectors = (topic + 0.7 * self.rng.normal(size=(count, WIDTH))).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def add(self, documents, passages=5, save=True):
        with self.store.transaction() as transaction:
            for _ in range(documents):
                number, rows = (
                    transaction.watermark().document + 1,
                    quantise(self.vectors(passages)),
                )
                offsets = np.tile([0, 1], (passages, 1))
                encoded = Encoded(rows[0], offsets, rows, [bytes(16)] * passages)
                transaction.insert(Document(str(number), "x"), "{}", encoded)
                self.rows[number] = rows / np.linalg.norm(rows.astype(float), axis=1)[:, None]
        if save:
            self.views.save()

    def delete(self, numbers, save=True):
        with self.store.transaction() as transaction:
            for entry in transaction.entries(numbers):
                transaction.delete(entry)
                del self.rows[entry.number]
        if save:
            self.views.save()

    def exactly(self, query, count, among=None):
        numbers = self.rows if among is None else self.rows.keys() & set(among)
        return sorted(numbers, key=lambda number: -(self.rows[number] @ query).max())[:count]

    def nearest(self, query, count, among=None):
        return self.nearest_of_each(query[None], count, among)[0]

    def nearest_of_each(self, queries, count, among=None):
        with self.views.current(dense=True) as view:
            return view.vectors.nearest_documents(queries, count, among)

    def recall(self, count=10, among=None, reader=None):
        """Each list must be full, in exact order, and of documents that exist and pass."""
        shares, queries = [], np.concatenate([self.vectors(1) for _ in range(5)])
        lists = (reader or self).nearest_of_each(queries, count, among)
        assert lists[0] == (reader or self).nearest(queries[0], count, among)
        for query, found in zip(queries, lists, strict=True):
            expected = self.exactly(query, count, among)
            assert len(found) == len(set(found)) == len(expected)
            assert set(found) <= self.rows.keys()
            assert among is None or set(found) <= set(among)
            cosines = [(self.rows[number] @ query).max() for number in found]
            assert (np.diff(cosines) <= 1e-6).all(), "not nearest first"  # float32's rounding
            shares.append(np.isin(expected, found).mean() if expected else 1)
        return np.mean(shares)

    def part_sizes(self):
        """The passages of each saved part, and then of the one in memory."""
        with self.views.current(dense=True) as view:
            return list(map(len, view.vectors.parts))
