"""The encoding engine: one pass gives a text's token codes, passage vectors and own vector.

T tokens, P passages, D model width, C code bits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np

from xlnet_retrieval.devices import CPU, Device
from xlnet_retrieval.encoder.blocks import Pinned, Text
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.head import Head, calibration_texts
from xlnet_retrieval.encoder.plan import Plan, plan_document, plan_text
from xlnet_retrieval.encoder.planner import Planner
from xlnet_retrieval.encoder.pool import spread, walkers_on
from xlnet_retrieval.encoder.pooling import Pooled, Pooling
from xlnet_retrieval.encoder.walk import Chunk, PooledChunk, Walker
from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.model.tokenizer import Tokens
from xlnet_retrieval.records import Document, Encoded, EncodedQuery

# A document's earlier version, and what was stored for it by the same model.
Earlier = tuple[Document, Encoded]

_SORTED_AT_ONCE = 256  # texts


def with_fitted_head(bundle: Bundle, texts: Sequence[str]) -> Bundle:
    """A copy of `bundle` with a head fitted to `texts`.

    The fit is in float32 on the CPU, so that a head does not depend on where the model runs.
    """
    walker = Walker(bundle.weights, bundle.tokenizer, bundle.walk, CPU, "fp32")
    parts = [part for text in texts for part in plan_text(bundle.tokenizer, text, bundle.walk)]
    states = np.concatenate([chunk.states for chunk in walker.walk(enumerate(parts))])
    head = Head.fit(states, standardise=not bundle.tuned)
    head = replace(head, output=bundle.head.output if bundle.head else None)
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
        self.walkers, precision = walkers_on([device, *other_devices], bundle, precision)
        self.devices = [walker.device for walker in self.walkers]
        self.bundle, self.head, self.tokenizer = bundle, bundle.head, bundle.tokenizer
        self.device, self.precision = self.devices[0], precision
        self.width = bundle.weights.config.d_model
        self.planner = Planner(self.tokenizer, bundle.walk)
        self._query_prefix = self.tokenizer.encode(bundle.walk.query_prefix).ids

    def plan(self, document: Document) -> Plan:
        """A document's tokens, parts and passages. The model does not run."""
        return plan_document(self.tokenizer, document, self.bundle.walk)

    def chunks(self, texts: Iterable[Text]) -> Iterator[Chunk]:
        """Yield the standardised token states of texts given as ids, each text's in order."""
        for chunk in spread(self.walkers, texts, Walker.walk):
            self._require_finite(chunk.states)
            yield replace(chunk, states=self.head.standardise(chunk.states))

    def token_states(self, *parts: Text) -> np.ndarray:
        """The (T, D) standardised states of one text, given as its parts."""
        chunks = sorted(self.chunks(parts), key=lambda chunk: (chunk.text, chunk.start))
        return np.concatenate([np.empty((0, self.width), np.float32), *(c.states for c in chunks)])

    def text_vectors(self, texts: Sequence[str], *, queries: bool = False) -> np.ndarray:
        """The (n, D) unit vectors of n texts."""
        vector = Pooling.vector if self.bundle.walk.embed_as_indexed else Pooling.mean_vector
        vectors = np.empty((len(texts), self.head.dimension), np.float32)
        for at in range(0, len(texts), _SORTED_AT_ONCE):
            some = texts[at : at + _SORTED_AT_ONCE]
            if queries:
                found = [query.vector for query in self.encode_queries(some)]
            else:
                poolings = self._pool([Document("text", text) for text in some], None, None)
                found = [vector(p) if p.unread_tokens else self._empty_vector for p in poolings]
            vectors[at : at + len(some)] = found
        return vectors

    @cached_property
    def _empty_vector(self) -> np.ndarray:
        return self.head.vectors(self.token_states(self._never_empty("").ids)[0], 1)

    def encode_query(self, query: str) -> EncodedQuery:
        return self.encode_queries([query])[0]

    def encode_queries(self, queries: Sequence[str]) -> list[EncodedQuery]:
        tokens = list(map(self._never_empty, queries))
        parts: list[list[np.ndarray]] = [[] for _ in queries]
        order = sorted(range(len(tokens)), key=lambda number: len(tokens[number]))
        prefix = self._query_prefix
        for chunk in self.chunks(np.concatenate([prefix, tokens[at].ids]) for at in order):
            parts[order[chunk.text]].append(chunk.states[max(len(prefix) - chunk.start, 0) :])
        return [
            EncodedQuery(
                self.head.vectors(states.sum(axis=0), len(states)),
                each.offsets,
                self.head.project(states),
            )
            for each, states in zip(tokens, map(np.concatenate, parts), strict=True)
        ]

    def read(
        self, documents: Sequence[Document], progress: Callable[[int, float], None] | None = None
    ) -> list[Pooled]:
        """Encode documents. `progress` gets each chunk's count of tokens and of characters."""
        return [pooling.pooled() for pooling in self._pool(documents, progress, None)]

    def encode_documents(
        self,
        documents: Sequence[Document],
        progress: Callable[[int, float], None] | None = None,
        earlier: Sequence[Earlier | None] | None = None,
    ) -> list[Encoded]:
        """As `read`, with the vectors in int8, as an index stores them.

        What cannot have changed since a document's `earlier` version is not encoded again. The
        result is the same as without it.
        """
        return [pooling.encoded() for pooling in self._pool(documents, progress, earlier)]

    def _pool(
        self,
        documents: Sequence[Document],
        progress: Callable[[int, float], None] | None,
        earlier: Sequence[Earlier | None] | None,
    ) -> list[Pooling]:
        """The device pools each block, so token states never come here."""
        poolings, settings = list[Pooling](), self.bundle.walk
        owners: list[tuple[int, range]] = []  # each walked part's document and passages

        def unread(plans: Iterable[Plan]) -> Iterator[tuple[int, range, Pinned]]:
            """Texts of one segment are sorted by length, so that equal ones share a block."""
            short = []
            for number, plan in enumerate(plans):
                poolings.append(pooling := Pooling(plan, self.head, settings))
                if earlier and settings.part_length and (version := earlier[number]):
                    pooling.reuse(self.plan(version[0]), version[1])
                for passages, part in pooling.unread():
                    if len(part.pins) or len(part.ids) > settings.segment_length:
                        yield number, passages, part
                    else:
                        short.append((number, passages, part))
            yield from sorted(short, key=lambda each: len(each[2].ids))

        def parts(plans: Iterable[Plan]) -> Iterator[Pinned]:
            for number, passages, part in unread(plans):
                owners.append((number, passages))
                yield part

        def walk(walker: Walker, texts: Iterable[tuple[int, Text]]) -> Iterator[PooledChunk]:
            return walker.pool(
                texts, self.head, lambda n: poolings[owners[n][0]].starts(owners[n][1])
            )

        # The tokenizers let go of the GIL, so the next texts are cut while the model runs.
        with closing(self.planner.plans(documents)) as plans:
            for chunk in spread(self.walkers, parts(plans), walk):
                self._require_finite(chunk.sums)
                number, passages = owners[chunk.text]
                poolings[number].add(passages, chunk)
                if progress:
                    document, count = documents[number], len(chunk.codes)
                    characters = len(document.title) + len(document.text)
                    progress(count, characters * count / poolings[number].unread_tokens)
        return poolings

    def _require_finite(self, states: np.ndarray) -> None:
        if not np.isfinite(states).all():
            remedy = "use bf16 or fp32" if self.precision == "fp16" else "its weights are damaged"
            raise ModelError(
                f"{self.bundle.name} overflows in precision {self.precision}; {remedy}"
            )

    def _never_empty(self, text: str) -> Tokens:
        """Tokenise `text`. One with no tokens becomes a lone separator, so that it has a vector."""
        lone = Tokens(np.array([self.tokenizer.sep_id]), np.zeros((1, 2), np.int64))
        return self.tokenizer.encode(text) or lone
