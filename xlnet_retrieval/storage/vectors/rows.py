"""The search that exact and IVF parts share: shortlist rows, then score them exactly.

N rows, one for each passage, and M documents, whose rows lie together. A document's position is its
index among the M. Q queries, D model width.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.vectors.fallback import GpuCopy
from xlnet_retrieval.storage.vectors.int8 import products, rough_products
from xlnet_retrieval.storage.vectors.protocol import VectorPart, by_document

ROWS_A_DOCUMENT = 16  # in the first shortlist, for each document wanted
DEEPER = 8  # how much longer each further shortlist is
# Rough scores decide a shortlist's end, so it must hold more documents than are wanted.
_SPARE = 2
_ROUNDING = 1e-4  # more than a rough cosine can differ from the exact one
_COSINES_AT_ONCE = 1 << 23


class Rows(VectorPart):
    """A part held as rows. Shortlists may be approximate, but scores are always exact."""

    _on_gpu: GpuCopy

    def __init__(
        self, documents: np.ndarray, starts: np.ndarray, rows: np.ndarray, lengths: np.ndarray
    ) -> None:
        self.documents = documents  # (M,) ascending
        self.starts = starts  # (M + 1,) each one's first row, then N
        self.rows, self._lengths = rows, lengths  # (N, D) int8, and (N,)
        self._last_scan: tuple[bytes, np.ndarray] = (b"", np.empty(0, np.float32))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def cosines(self, query: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the exact cosine of `query` with each of these rows, or with all."""
        lengths = self._lengths if rows is None else self._lengths[rows]
        return np.asarray(products(self.rows, query, rows) / lengths)

    def shortlists(
        self, queries: np.ndarray, depth: int, allowed: np.ndarray | None, attempt: int
    ) -> np.ndarray | None:
        """Return (Q, depth) near rows, or None if scoring them all is as cheap.

        `allowed` is an (N,) mask. `attempt` counts the shorter lists that were not enough.
        """
        return self._on_gpu.nearest(queries, depth, allowed) if depth <= len(self) else None

    def nearest_documents(
        self, queries: np.ndarray, count: int, among: np.ndarray | None, deleted: np.ndarray
    ) -> list[dict[int, float]]:
        allowed = ~self.holding(deleted)
        if among is not None:
            allowed &= self.holding(among)
        if not (passing := np.count_nonzero(allowed)):
            return [{} for _ in queries]
        found, left = {}, list(range(len(queries)))
        if passing > _SPARE * count:
            mask = None if among is None else np.repeat(allowed, np.diff(self.starts))
            for attempt in itertools.count():
                depth = ROWS_A_DOCUMENT * count * DEEPER**attempt
                lists = self.shortlists(queries[left], depth, mask, attempt) if left else None
                if lists is None:
                    break
                for at, rows in zip(left, lists, strict=True):
                    if best := self._best_of(queries[at], rows, allowed, count, _SPARE * count):
                        found[at] = best
                left = [at for at in left if at not in found]
        if len(left) == 1 and among is None:
            found[left[0]] = self._scan(queries[left[0]], allowed, count)
        elif left:
            for at, rows in zip(left, self._contenders(queries[left], allowed, count), strict=True):
                found[at] = self._best_of(queries[at], rows, allowed, count, 1)
        return [found[at] for at in range(len(queries))]

    def _best_of(
        self, query: np.ndarray, rows: np.ndarray, allowed: np.ndarray, count: int, least: int
    ) -> dict[int, float]:
        """Score a shortlist exactly. If it has fewer than `least` documents, return none."""
        rows = np.sort(rows[(rows >= 0) & (rows < len(self))])
        positions = np.searchsorted(self.starts, rows, "right") - 1
        rows, positions = rows[allowed[positions]], positions[allowed[positions]]
        if len(firsts := np.flatnonzero(np.diff(positions, prepend=-1))) < least:
            return {}
        best = np.maximum.reduceat(self.cosines(query, rows), firsts)
        return self._highest(positions[firsts], best, count)

    def _scan(self, query: np.ndarray, allowed: np.ndarray, count: int) -> dict[int, float]:
        # Most of these are asked for again at once, as the candidates' similarities.
        self._last_scan = (query.tobytes(), cosines := self.cosines(query))
        positions = np.flatnonzero(allowed)
        best = np.maximum.reduceat(cosines, self.starts[:-1])[positions]
        return self._highest(positions, best, count)

    def _contenders(
        self, queries: np.ndarray, allowed: np.ndarray, count: int
    ) -> Iterator[np.ndarray]:
        """By one matrix product, yield the rows that may be the best of the nearest documents."""
        rows, firsts = self._rows_at(np.flatnonzero(allowed))
        sizes, last = np.diff(firsts, append=len(rows)), -min(count, len(firsts))
        step = math.ceil(_COSINES_AT_ONCE / len(rows))
        for at in range(0, len(queries), step):
            rough = rough_products(self.rows, queries[at : at + step], rows)
            rough /= self._lengths[rows]
            for cosines in rough:
                best = np.maximum.reduceat(cosines, firsts)
                least = np.maximum(best, np.partition(best, last)[last]) - _ROUNDING
                yield rows[cosines >= np.repeat(least, sizes)]

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        rows, _ = self._rows_at(np.searchsorted(self.documents, [e.number for e in entries]))
        scanned, cosines = self._last_scan
        return by_document(
            cosines[rows] if scanned == query.tobytes() else self.cosines(query, rows), entries
        )

    def holding(self, numbers: np.ndarray) -> np.ndarray:
        """Return an (M,) mask of the documents that are among `numbers`."""
        mask = np.zeros(len(self.documents), bool)
        if len(mask):
            positions = np.minimum(np.searchsorted(self.documents, numbers), len(mask) - 1)
            mask[positions[self.documents[positions] == numbers]] = True
        return mask

    def _rows_at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these documents' rows, and where each document begins among them."""
        counts = self.starts[positions + 1] - self.starts[positions]
        firsts = counts.cumsum() - counts
        return np.repeat(self.starts[positions] - firsts, counts) + np.arange(counts.sum()), firsts

    def _highest(self, positions: np.ndarray, cosines: np.ndarray, count: int) -> dict[int, float]:
        order = np.arange(len(cosines))
        if len(order) > count:
            order = np.flatnonzero(cosines >= np.partition(cosines, -count)[-count])
        order = order[np.argsort(-cosines[order], kind="stable")[:count]]
        numbers = self.documents[positions[order]]
        return dict(zip(numbers.tolist(), cosines[order].tolist(), strict=True))
