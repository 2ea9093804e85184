"""The encoding engine: one pass gives a text's token codes, passage vectors and own vector.

T tokens, P passages, D model width, C code bits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

from xlnet_retrieval.devices import CPU, Device
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.head import Head, calibration_texts, quantise, unit
from xlnet_retrieval.encoder.plan import plan_document
from xlnet_retrieval.encoder.pool import WalkerPool, walkers_on
from xlnet_retrieval.encoder.walk import Chunk, Walker
from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.model.tokenizer import Tokens
from xlnet_retrieval.records import CODE_BYTES, Document, Encoded, EncodedQuery

Item = TypeVar("Item")
Result = TypeVar("Result")

_SORTED_AT_ONCE = 256  # texts


@dataclass(frozen=True)
class Pooled:
    """A document's vectors and token codes, before the vectors are rounded for storage."""

    vector: np.ndarray  # (D,) unit length
    offsets: np.ndarray  # (P, 2) characters of the text
    vectors: np.ndarray  # (P, D) unit length
    codes: list[bytes]  # for each passage


def _ahead(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`, on a background thread that runs ahead of the caller."""
    pool = ThreadPoolExecutor(1)
    try:
        try:
            results = pool.map(function, items)
        except RuntimeError:  # a pool takes no work once the main thread has ended
            results = map(function, items)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def with_fitted_head(bundle: Bundle, texts: Sequence[str]) -> Bundle:
    """A copy of `bundle` with a head fitted to `texts`.

    The fit is in float32 on the CPU, so that a head does not depend on where the model runs.
    """
    walker = Walker(bundle.weights, bundle.tokenizer, bundle.walk, CPU, "fp32")
    ids = [bundle.tokenizer.encode(text).ids for text in texts]
    states = np.concatenate([chunk.states for chunk in walker.walk(ids)])
    head = Head.fit(states, standardise=not bundle.tuned)
    # Named by how it was made: its last bits differ between machines.
    made = digest(texts, bundle.tuned, bundle.walk.segment_length, bundle.walk.memory_length)
    return replace(bundle, head=head, head_digest=made)


class Engine:
    """The working parts of an `Encoder`, which the index shares. Not public."""

    def __init__(
        self,
        bundle: Bundle,
        device: Device,
        precision: str,
        other_devices: Sequence[Device] = (),
    ) -> None:
        if bundle.head is None:
            bundle = with_fitted_head(bundle, calibration_texts())
        assert bundle.head is not None
        walkers, precision = walkers_on([device, *other_devices], bundle, precision)
        self.walker: Walker | WalkerPool = WalkerPool(walkers) if len(walkers) > 1 else walkers[0]
        self.devices = [walker.device for walker in walkers]
        self.bundle, self.head, self.tokenizer = bundle, bundle.head, bundle.tokenizer
        self.device, self.precision = self.devices[0], precision
        self.width = bundle.weights.config.d_model

    def chunks(self, texts: Iterable[np.ndarray]) -> Iterator[Chunk]:
        """Yield the standardised token states of texts given as ids, each text's in order."""
        for chunk in self.walker.walk(texts):
            if not np.isfinite(chunk.states).all():
                remedy = (
                    "use bf16 or fp32" if self.precision == "fp16" else "its weights are damaged"
                )
                raise ModelError(
                    f"{self.bundle.name} overflows in precision {self.precision}; {remedy}"
                )
            yield replace(chunk, states=self.head.standardise(chunk.states))

    def token_states(self, ids: np.ndarray) -> np.ndarray:
        """The (T, D) standardised states of one text."""
        parts = [chunk.states for chunk in self.chunks([ids])]
        return np.concatenate([np.empty((0, self.width), np.float32), *parts])

    def text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """The (n, D) unit vectors of n texts: the mean of each one's token states."""
        sums = np.zeros((len(texts), self.width), np.float32)
        for chunk in self._chunks_by_length(self._never_empty(text).ids for text in texts):
            sums[chunk.text] += chunk.states.sum(axis=0)
        return unit(sums)

    def encode_query(self, query: str) -> EncodedQuery:
        return self.encode_queries([query])[0]

    def encode_queries(self, queries: Sequence[str]) -> list[EncodedQuery]:
        tokens = list(map(self._never_empty, queries))
        parts: list[list[np.ndarray]] = [[] for _ in queries]
        for chunk in self._chunks_by_length(each.ids for each in tokens):
            parts[chunk.text].append(chunk.states)
        return [
            EncodedQuery(unit(states.sum(axis=0)), each.offsets, self.head.project(states))
            for each, states in zip(tokens, map(np.concatenate, parts), strict=True)
        ]

    def read(
        self,
        documents: Sequence[Document],
        progress: Callable[[int, float], None] | None = None,
    ) -> list[Pooled]:
        """Encode documents. Each chunk is pooled as it comes, so token states never pile up.

        `progress` gets each chunk's count of tokens and of characters.
        """
        plans: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        sums: list[np.ndarray] = []
        codes = [bytearray() for _ in documents]

        def planned() -> Iterator[np.ndarray]:
            # The tokenizers let go of the GIL, so the next texts are cut while the model runs.
            length = self.bundle.walk.passage_length
            for plan in _ahead(lambda d: plan_document(self.tokenizer, d, length), documents):
                plans.append((plan.ids, plan.bounds, plan.offsets))
                sums.append(np.zeros((len(plan.offsets), self.width), np.float32))
                yield plan.ids

        for chunk in self.chunks(planned()):
            ids, bounds, _ = plans[chunk.text]
            tokens = chunk.start + np.arange(len(chunk.states))
            owners = np.searchsorted(bounds, tokens, side="right") - 1
            passages, firsts = np.unique(owners, return_index=True)
            for passage, states in zip(passages, np.split(chunk.states, firsts[1:]), strict=True):
                sums[chunk.text][passage] += states.sum(axis=0)
            codes[chunk.text] += self.head.codes(chunk.states).tobytes()
            if progress:
                document = documents[chunk.text]
                characters = len(document.title) + len(document.text)
                progress(len(tokens), characters * len(tokens) / len(ids))
        return [
            Pooled(
                vector=unit(total.sum(axis=0)),
                offsets=offsets,
                vectors=unit(total),
                codes=[bytes(code[a:b]) for a, b in pairwise(bounds * CODE_BYTES)],
            )
            for (_, bounds, offsets), total, code in zip(plans, sums, codes, strict=True)
        ]

    def encode_documents(
        self, documents: Sequence[Document], progress: Callable[[int, float], None] | None = None
    ) -> list[Encoded]:
        """As `read`, with the vectors in int8, as an index stores them."""
        pooled = self.read(documents, progress)
        return [
            Encoded(quantise(r.vector), r.offsets, quantise(r.vectors), r.codes) for r in pooled
        ]

    def _chunks_by_length(self, texts: Iterable[np.ndarray]) -> Iterator[Chunk]:
        """As `chunks`, but with texts of one length side by side, so that they share blocks."""
        numbered, order = enumerate(texts), []

        def in_order() -> Iterator[np.ndarray]:
            while some := list(islice(numbered, _SORTED_AT_ONCE)):
                for number, ids in sorted(some, key=lambda pair: len(pair[1])):
                    order.append(number)
                    yield ids

        return (replace(chunk, text=order[chunk.text]) for chunk in self.chunks(in_order()))

    def _never_empty(self, text: str) -> Tokens:
        """Tokenise `text`. One with no tokens becomes a lone separator, so that it has a vector."""
        lone = Tokens(np.array([self.tokenizer.sep_id]), np.zeros((1, 2), np.int64))
        return self.tokenizer.encode(text) or lone
