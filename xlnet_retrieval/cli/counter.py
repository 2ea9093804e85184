"""A corpus on its way to the encoder, counted for a progress bar."""

from collections.abc import Iterator

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.records import Document


class ProgressCounter:
    """One pass over a corpus, which knows how much of it has been encoded."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._read = self._encoded = self._tokens = 0.0

    def __iter__(self) -> Iterator[Document]:
        for document in self._corpus:
            self._read += len(document.title) + len(document.text)
            yield document

    def advance(self, tokens: int, characters: float) -> tuple[float, float]:
        """Count what was encoded, and return the share that is done and the tokens so far."""
        self._tokens += tokens
        self._encoded += characters
        # Reading runs ahead of encoding, so the share that is read is scaled down.
        read = self._corpus.read_bytes / (self._corpus.total_bytes or 1)
        return read * self._encoded / (self._read or 1), self._tokens
