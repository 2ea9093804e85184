"""A corpus on its way to the encoder: narrowed, and counted for a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.records import Document, is_blank

Narrowing = Callable[[Iterable[Document]], Iterator[Document]]


class Feed:
    """One pass over a corpus. `narrowed` may leave documents out."""

    def __init__(self, corpus: Corpus, narrowed: Narrowing = iter) -> None:
        self.corpus, self._narrowed = corpus, narrowed
        self._documents = self._pass(corpus)
        self._read = self._encoded = self._tokens = 0.0

    @property
    def is_narrowed(self) -> bool:
        return self._narrowed is not iter

    def __iter__(self) -> Iterator[Document]:
        return self._documents

    def opening(self) -> list[Document]:
        """Read up to the first document with text. What is read stays in the feed."""
        opening = []
        for document in self._documents:
            opening.append(document)
            if not is_blank(document):
                break
        self._documents = chain(opening, self._documents)
        return opening

    def restart(self, corpus: Corpus) -> None:
        """Begin again, with the same files read in another way."""
        self.corpus, self._documents, self._read = corpus, self._pass(corpus), 0.0

    def advance(self, tokens: int, characters: float) -> tuple[float, float]:
        """Count what was encoded, and return the share that is done and the tokens so far."""
        self._tokens += tokens
        self._encoded += characters
        # Reading runs ahead of encoding, so the share that is read is scaled down.
        read = self.corpus.read_bytes / (self.corpus.total_bytes or 1)
        return read * self._encoded / (self._read or 1), self._tokens

    def _pass(self, corpus: Corpus) -> Iterator[Document]:
        for document in self._narrowed(corpus):
            self._read += len(document.title) + len(document.text)
            yield document
