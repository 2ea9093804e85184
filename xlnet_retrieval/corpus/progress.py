"""A corpus on its way to the encoder, counted for a progress bar."""

from collections.abc import Callable, Iterable, Iterator

from xlnet_retrieval.corpus.corpus import Corpus
from xlnet_retrieval.records import Document


class ProgressCounter:
    """Calls `report` with the share of a corpus that is encoded, and the tokens so far."""

    def __init__(self, corpus: Corpus, report: Callable[[float, float], object]) -> None:
        self._corpus, self._report = corpus, report
        self._read = self._encoded = self._tokens = 0.0

    def reading(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Pass on the documents of the corpus that are to be encoded."""
        for document in documents:
            self._read += len(document.title) + len(document.text)
            yield document

    def advance(self, tokens: int, characters: float) -> None:
        """Count what was encoded."""
        self._tokens += tokens
        self._encoded += characters
        # Reading runs ahead of encoding, so the share that is read is scaled down.
        read = self._corpus.read_share
        self._report(read * min(self._encoded / (self._read or 1), 1), self._tokens)
