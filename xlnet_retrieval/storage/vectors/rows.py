"""The search that exact and IVF parts share: shortlist rows, then score them exactly.

N rows, one for each passage, and M documents, whose rows lie together. A document's position is its
index among the M. D model width.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.vectors.int8 import products
from xlnet_retrieval.storage.vectors.protocol import Part, by_document

ROWS_A_DOCUMENT = 16  # in the first shortlist, for each document wanted
DEEPER = 8  # how much longer each further shortlist is
# Rough scores decide a shortlist's end, so it must hold more documents than are wanted.
_SPARE = 2


class Rows(Part):
    """A part held as rows. Shortlists may be approximate, but scores are always exact."""

    def __init__(
        self, documents: np.ndarray, starts: np.ndarray, rows: np.ndarray, lengths: np.ndarray
    ) -> None:
        self.documents = documents  # (M,) ascending
        self.starts = starts  # (M + 1,) each one's first row, then N
        self.rows, self._lengths = rows, lengths  # (N, D) int8, and (N,)
        self._last_scan: tuple[np.ndarray | None, np.ndarray] = (None, np.empty(0, np.float32))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def cosines(self, query: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the exact cosine of `query` with each of these rows, or with all."""
        lengths = self._lengths if rows is None else self._lengths[rows]
        return np.asarray(products(self.rows, query, rows) / lengths)

    @abstractmethod
    def shortlists(
        self, query: np.ndarray, depth: int, allowed: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        """Yield ever longer lists of near rows, while that is cheaper than scoring them all.

        `allowed` is an (M,) mask.
        """

    def nearest_documents(
        self, query: np.ndarray, count: int, among: np.ndarray | None, deleted: np.ndarray
    ) -> dict[int, float]:
        allowed = ~self.holding(deleted)
        if among is not None:
            allowed &= self.holding(among)
        if not (passing := np.count_nonzero(allowed)):
            return {}
        if passing > _SPARE * count:
            filtered = None if among is None else allowed
            for rows in self.shortlists(query, ROWS_A_DOCUMENT * count, filtered):
                rows = np.sort(rows[(rows >= 0) & (rows < len(self))])
                positions = np.searchsorted(self.starts, rows, "right") - 1
                rows, positions = rows[allowed[positions]], positions[allowed[positions]]
                firsts = np.flatnonzero(np.diff(positions, prepend=-1))
                if len(firsts) >= _SPARE * count:
                    best = np.maximum.reduceat(self.cosines(query, rows), firsts)
                    return self._highest(positions[firsts], best, count)
        positions = np.flatnonzero(allowed)
        if among is None:
            # Most of these are asked for again at once, as the candidates' similarities.
            self._last_scan = (query, cosines := self.cosines(query))
            best = np.maximum.reduceat(cosines, self.starts[:-1])[positions]
        else:
            rows, firsts = self._rows_at(positions)
            best = np.maximum.reduceat(self.cosines(query, rows), firsts)
        return self._highest(positions, best, count)

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        rows, _ = self._rows_at(np.searchsorted(self.documents, [e.number for e in entries]))
        scanned, cosines = self._last_scan
        return by_document(
            cosines[rows] if scanned is query else self.cosines(query, rows), entries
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
