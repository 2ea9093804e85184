"""What the FAISS parts share: a row for each passage, and each document's rows together.

N rows, M documents. A document's place is its position among the M.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.vectors.protocol import by_document

ROWS_A_DOCUMENT = 16  # in the first shortlist, for each document wanted
DEEPER = 8  # how much longer each further shortlist is
# Rough scores decide a shortlist's end, so it must hold more documents than are wanted.
_SPARE = 2


class Rows(ABC):
    """Shortlists may be rough. What comes back is always scored from the stored vectors."""

    def __init__(self, documents: np.ndarray, starts: np.ndarray) -> None:
        self.documents = documents  # (M,) ascending
        self.starts = starts  # (M + 1,) each one's first row, then N
        self._last_scan: tuple[np.ndarray | None, np.ndarray] = (None, np.empty(0, np.float32))

    def __len__(self) -> int:
        return int(self.starts[-1])

    @abstractmethod
    def cosines(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def shortlists(
        self, query: np.ndarray, depth: int, allowed: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        """Ever longer lists of near rows, for as long as that is cheaper than scoring them all.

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
                places = np.searchsorted(self.starts, rows, "right") - 1
                rows, places = rows[allowed[places]], places[allowed[places]]
                firsts = np.flatnonzero(np.diff(places, prepend=-1))
                if len(firsts) >= _SPARE * count:
                    best = np.maximum.reduceat(self.cosines(query, rows), firsts)
                    return self._highest(places[firsts], best, count)
        places = np.flatnonzero(allowed)
        if among is None:
            # Most of these are asked for again at once, as the candidates' similarities.
            self._last_scan = (query, cosines := self.cosines(query, np.arange(len(self))))
            best = np.maximum.reduceat(cosines, self.starts[:-1])[places]
        else:
            rows, firsts = self._rows_at(places)
            best = np.maximum.reduceat(self.cosines(query, rows), firsts)
        return self._highest(places, best, count)

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        rows, _ = self._rows_at(np.searchsorted(self.documents, [e.number for e in entries]))
        scanned, cosines = self._last_scan
        return by_document(
            cosines[rows] if scanned is query else self.cosines(query, rows), entries
        )

    def holding(self, numbers: np.ndarray) -> np.ndarray:
        """An (M,) mask of the documents that are among `numbers`."""
        mask = np.zeros(len(self.documents), bool)
        if len(mask):
            places = np.minimum(np.searchsorted(self.documents, numbers), len(mask) - 1)
            mask[places[self.documents[places] == numbers]] = True
        return mask

    def _rows_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These documents' rows, and where each document begins among them."""
        counts = self.starts[places + 1] - self.starts[places]
        firsts = counts.cumsum() - counts
        return np.repeat(self.starts[places] - firsts, counts) + np.arange(counts.sum()), firsts

    def _highest(self, places: np.ndarray, cosines: np.ndarray, count: int) -> dict[int, float]:
        order = np.arange(len(cosines))
        if len(order) > count:
            order = np.flatnonzero(cosines >= np.partition(cosines, -count)[-count])
        order = order[np.argsort(-cosines[order], kind="stable")[:count]]
        numbers = self.documents[places[order]]
        return dict(zip(numbers.tolist(), cosines[order].tolist(), strict=True))
