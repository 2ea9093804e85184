"""What a competent user builds in our place: a current embedder, BM25 and a cross-encoder.

Q queries, N documents or chunks.
"""

import random
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval import Document
from xlnet_retrieval.devices import CPU, has_fast_bf16
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.model.files import digest

EMBEDDER = "ibm-granite/granite-embedding-small-english-r2"
DONOR = "sentence-transformers/all-MiniLM-L6-v2"  # the peer for speed: it has our model's size
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CHUNK_CHARACTERS = 530  # about as long as the passages that our hits show
FUSED, RERANKED = 100, 10
_SAVED_AT_ONCE = 1024  # texts


def sampled(queries: dict[str, str], most: int) -> dict[str, str]:
    """A fixed random sample, for the collections on which the peers are slow."""
    names = random.Random(0).sample(list(queries), min(most, len(queries)))
    return {name: queries[name] for name in names}


def chunks(document: Document, length: float = CHUNK_CHARACTERS) -> Iterator[Span]:
    """Cut a document into even runs of whole words. One with no words has one empty chunk."""
    words = np.array([word.span() for word in re.finditer(r"\S+", document.text)] or [(0, 0)])
    count = max(1, round(len(document.text) / length))
    numbers = words[:, 0] * count // max(len(document.text), 1)
    for run in np.split(words, np.flatnonzero(np.diff(numbers)) + 1):
        yield Span(document.id, int(run[0, 0]), int(run[-1, 1]))


def bm25s_tokens(texts: Sequence[str], **options: bool) -> Any:
    import bm25s
    import Stemmer

    stemmer = Stemmer.Stemmer("english")
    return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, show_progress=False, **options)


def bm25s_scores(texts: Sequence[str], queries: Sequence[str]) -> np.ndarray:
    """The (Q, N) BM25 scores."""
    import bm25s

    retriever = bm25s.BM25()
    retriever.index(bm25s_tokens(texts), show_progress=False)
    terms = bm25s_tokens(queries, return_ids=False)
    return np.stack([retriever.get_scores(t) if t else np.zeros(len(texts)) for t in terms])


@cache
def _model(kind: str, name: str) -> Any:
    import sentence_transformers

    dtype = "bfloat16" if has_fast_bf16(CPU) else "float32"
    return getattr(sentence_transformers, kind)(name, model_kwargs={"dtype": dtype})


def embed(texts: Sequence[str], saved: Path, model: str = EMBEDDER, batch: int = 16) -> np.ndarray:
    """The texts' (N, D) unit vectors. They are kept in `saved`, so a stopped run resumes."""
    saved.mkdir(parents=True, exist_ok=True)
    parts = []
    for at in range(0, len(texts), _SAVED_AT_ONCE):
        some = list(texts[at : at + _SAVED_AT_ONCE])
        if not (path := saved / f"{digest(model, some)[:24]}.npy").exists():
            vectors = _model("SentenceTransformer", model).encode(some, batch_size=batch)
            np.save(scratch := path.with_suffix(".part.npy"), vectors.astype(np.float32))
            scratch.replace(path)
        parts.append(np.load(path))
    vectors = np.concatenate(parts)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fused(*scores: np.ndarray) -> np.ndarray:
    """Add (Q, N) scores, each standardised over its own best `FUSED`, and no lower than those."""
    total = np.zeros(scores[0].shape)
    for each in scores:
        best = -np.sort(-each, axis=1)[:, :FUSED]
        spread = best.std(axis=1, keepdims=True) + 1e-9
        total += (np.maximum(each, best[:, -1:]) - best.mean(axis=1, keepdims=True)) / spread
    return total


class Peers:
    """The peers' scores for one collection. Each chunk is read after its document's title."""

    def __init__(self, documents: Sequence[Document], queries: Sequence[str], saved: Path) -> None:
        self._queries, self._saved = list(queries), saved
        self._whole = [f"{document.title} {document.text}".strip() for document in documents]
        own = [list(chunks(document)) for document in documents]
        cut = [(d, span) for d, spans in zip(documents, own, strict=True) for span in spans]
        self.spans = [span for _, span in cut]
        self._chunks = [f"{d.title} {d.text[start:end]}".strip() for d, (_, start, end) in cut]
        self._bounds = np.cumsum([0, *map(len, own)])

    def of_documents(self, neural: bool, one_vector: bool = True) -> dict[str, np.ndarray]:
        """Each peer's (Q, documents) scores."""
        scores = {"bm25s": bm25s_scores(self._whole, self._queries)}
        if not neural:
            return scores
        if one_vector:
            whole = embed(self._whole, self._saved, batch=1 if self._is_long else 16)
            scores["granite-r2, one vector"] = embed(self._queries, self._saved) @ whole.T
        best = np.maximum.reduceat(self._cosines, self._bounds[:-1], axis=1)
        scores["granite-r2, best chunk"] = best
        scores["granite-r2 + BM25"] = both = fused(best, scores["bm25s"])
        top = np.argsort(-both, axis=1)[:, :RERANKED]
        read = [
            [self._bounds[d] + row[self._bounds[d] : self._bounds[d + 1]].argmax() for d in own]
            for row, own in zip(self._chunks_fused, top, strict=True)
        ]
        return scores | {"granite-r2 + BM25 + cross-encoder": self._reranked(both, top, read)}

    def of_chunks(self, neural: bool) -> dict[str, np.ndarray]:
        """Each peer's (Q, chunks) scores."""
        if not neural:
            return {"bm25s": self._chunks_bm25}
        top = np.argsort(-self._chunks_fused, axis=1)[:, :RERANKED]
        return {
            "bm25s": self._chunks_bm25,
            "granite-r2": self._cosines,
            "granite-r2 + BM25": self._chunks_fused,
            "granite-r2 + BM25 + cross-encoder": self._reranked(self._chunks_fused, top, top),
        }

    @property
    def _is_long(self) -> bool:
        return len(self._chunks) > 8 * len(self._whole)

    @cached_property
    def _cosines(self) -> np.ndarray:
        return embed(self._queries, self._saved) @ embed(self._chunks, self._saved).T

    @cached_property
    def _chunks_bm25(self) -> np.ndarray:
        return bm25s_scores(self._chunks, self._queries)

    @cached_property
    def _chunks_fused(self) -> np.ndarray:
        return fused(self._cosines, self._chunks_bm25)

    def _reranked(self, scores: np.ndarray, top: np.ndarray, read: Any) -> np.ndarray:
        """Order each query's `top` by the cross-encoder, which reads the chunks `read`."""
        pairs = [
            (query, self._chunks[at])
            for query, row in zip(self._queries, read, strict=True)
            for at in row
        ]
        if not (path := self._saved / f"{digest(CROSS_ENCODER, pairs)[:24]}.npy").exists():
            np.save(path, _model("CrossEncoder", CROSS_ENCODER).predict(pairs, batch_size=16))
        places = np.load(path).reshape(top.shape).argsort(axis=1).argsort(axis=1)
        reranked = scores.copy()
        np.put_along_axis(reranked, top, scores.max(axis=1, keepdims=True) + 1 + places, axis=1)
        return reranked
