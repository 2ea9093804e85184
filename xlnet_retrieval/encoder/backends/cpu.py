"""The CPU's back end: the graphs of `graph.py` under ONNX Runtime. It needs no torch.

Each block runs on one thread, since threads that share a block wait for each other at every
operator. A layer needs only the same layer of the block before, so the blocks of one text follow
each other through the model. Shapes are those of `graph`.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.backends.graph import (
    layer_graph,
    measuring_graph,
    pooling_graph,
    relation_terms,
)
from xlnet_retrieval.encoder.backends.relations import farthest_distance, has_fixed_bias
from xlnet_retrieval.encoder.backends.session import Session
from xlnet_retrieval.encoder.blocks import Block, Carried, Group, Segment, pack
from xlnet_retrieval.encoder.head import Head, calibration_texts
from xlnet_retrieval.model.cache import Arrays, cached
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.threads import Scheduler, Steps

PRECISIONS = ("fp32", "int8")
_TERMS = "relation_terms"
# A product whose rows are whole cache lines takes two thirds of the time.
_ROW_STEP = 16
# In a larger block, what one step leaves for the next falls out of the cache.
_BLOCK_TOKENS = 528
_BLOCKS_A_THREAD = 4  # under way, so that there is one to run while others wait for their memory
_SAMPLE_TOKENS = 512

_Carry = list[Future[list[np.ndarray]]]  # each layer's (C, D) keys and values, once it has run


class _Memory(NamedTuple):
    """What the blocks so far will leave. Pins come apart, so that a new part waits for no other."""

    pins: _Carry  # of the block that read them, where they are the first rows
    latest: _Carry  # of the last block
    carried: Carried
    scheduler: Scheduler  # of this walk


class _Deferred(NamedTuple):
    """A block's states, which are computed when they are fetched or pooled."""

    steps: Steps[np.ndarray]
    scheduler: Scheduler


class CpuXLNet:
    """An `EncodingBackend` at one of `PRECISIONS`."""

    padded, one_shape, block_tokens = False, True, _BLOCK_TOKENS

    def __init__(
        self, weights: Weights, tokenizer: Tokenizer, walk: WalkSettings, precision: str
    ) -> None:
        self._threads = thread_count()
        self.blocks_ahead = _BLOCKS_A_THREAD * self._threads
        self._farthest = farthest_distance(weights.config, walk)
        self._fixed = has_fixed_bias(weights.arrays)
        self._embeddings = weights.arrays["word_embedding.weight"]
        # Nearly every block of a long text has full segments. Their tables are worth keeping.
        self._full = (walk.segment_length + 2, walk.memory_length)
        self._usual: tuple[int, list[Arrays]] | None = None  # by the count of pins
        in_int8 = precision == "int8" and walk.layer > 0

        def build() -> Arrays:
            self._terms = relation_terms(weights, walk.layer, self._farthest)
            arrays = {_TERMS: self._terms}
            if in_int8:
                inputs, relations = self._inputs(block := _sample(tokenizer, walk))
                nothing = np.empty((block.carried_in, weights.config.d_model), np.float32)
                inputs |= {"carried_keys": nothing, "carried_values": nothing}
            for depth in range(walk.layer):
                samples = None
                if in_int8:
                    measure = Session(measuring_graph(weights, depth))
                    inputs["states"], *samples = measure(inputs | relations[depth])
                graph = layer_graph(weights, depth, samples)
                arrays |= {f"{depth}/{name}": array for name, array in graph.items()}
            return arrays

        rounding = in_int8 and (int8.weight_limit(), tokenizer.fingerprint, walk.to_json())
        key = weights.key_with(walk.layer, self._farthest, rounding, int8.code_digest())
        arrays = cached(key, build)
        self._terms = arrays.pop(_TERMS)
        graphs: list[Arrays] = [{} for _ in range(walk.layer)]
        for name, array in arrays.items():
            depth, _, name = name.partition("/")
            graphs[int(depth)][name] = array
        self._layers = [Session(graph, threads=1) for graph in graphs]

    def __call__(self, block: Block, memory: _Memory | None) -> tuple[_Deferred, _Memory]:
        """Prepare a block. It must be fetched or pooled, since later blocks wait for it."""
        before = memory or _Memory([], [], Carried(), Scheduler(self._threads))
        carry: _Carry = [Future() for _ in self._layers]
        pins = (
            carry if (block.carry[: block.carried.pins] >= block.carried_in).any() else before.pins
        )
        states = _Deferred(self._run(block, before, carry), before.scheduler)
        return states, _Memory(pins, carry, block.carried, before.scheduler)

    def fetch(self, states: _Deferred) -> Callable[[], np.ndarray]:
        return states.scheduler.submit(states.steps).result

    def pool(
        self, states: _Deferred, passages: np.ndarray, head: Head
    ) -> Callable[[], list[np.ndarray]]:
        session = _pooling_session()

        def pooled() -> Steps[list[np.ndarray]]:
            inputs = {"states": (yield from states.steps), "passages": passages[:, None]}
            inputs["zeros"] = np.zeros((passages.max(initial=0) + 1, len(head.mean)), np.float32)
            return session(inputs | head.token_arrays())

        return states.scheduler.submit(pooled()).result

    def _run(self, block: Block, memory: _Memory, carry: _Carry) -> Steps[np.ndarray]:
        """Run the layers, each as soon as its memory is there."""
        try:
            inputs, relations = self._inputs(block)
            pins, width = memory.carried.pins, self._embeddings.shape[1]
            sources = [
                (source, slice(start, stop))
                for source, start, stop in (
                    (memory.pins, 0, pins),
                    (memory.latest, pins, block.carried_in),
                )
                if ((block.keys >= start) & (block.keys < stop)).any()
            ]
            keys, values = np.zeros((2, block.carried_in, width), np.float32)
            inputs |= {"carried_keys": keys, "carried_values": values}
            for depth, layer in enumerate(self._layers):
                for source, rows in sources:
                    yield source[depth]
                    keys[rows], values[rows] = (each[rows] for each in source[depth].result())
                inputs["states"], *carried = layer(inputs | relations[depth])
                carry[depth].set_result(carried)
            return np.asarray(inputs["states"][_places(block)[block.text_tokens]])
        except BaseException as error:
            for future in carry:
                if not future.done():
                    future.set_exception(error)
            raise

    def _inputs(self, block: Block) -> tuple[Arrays, list[Arrays]]:
        """The first layer's inputs but for memory, and each layer's relations."""
        (group,) = block.groups
        _, queries, keys = group.other_segment.shape
        if (queries, keys - queries - group.pinned) != self._full:
            relations = self._relations(group)
        else:
            if (usual := self._usual) is None or usual[0] != group.pinned:
                usual = self._usual = group.pinned, self._relations(group)
            relations = usual[1]
        rows, carried = len(group.absent), block.carried_in
        key_places = np.concatenate([np.arange(carried), carried + _places(block)])
        inputs = {
            "states": self._embeddings[block.ids.reshape(rows, queries).T.ravel()],
            "keys": key_places[block.keys.reshape(rows, keys).T].copy(),
            "carry": key_places[block.carry],
        }
        return inputs, relations

    def _relations(self, group: Group) -> list[Arrays]:
        """Number the relations of a (Q, K) shape, and give each layer's table of their terms."""
        other_segment, distances = group.other_segment[0], group.distances(self._farthest)
        queries, keys = other_segment.shape
        distances += self._farthest
        if self._fixed:
            terms = self._terms[..., -1].transpose(1, 2, 0)  # (L, N, distances + 1)
            by_relation = np.concatenate([terms[..., :-1], terms[..., :-1] + terms[..., -1:]], 2)
            biases = by_relation.take(distances + other_segment * (len(self._terms) - 1), axis=2)
            return [{"bias": bias} for bias in biases]
        # Softmax ignores what a row shares. Measured from its first text key, most of it is 0.
        signs = other_segment.astype(int) - other_segment[:, keys - queries, None]
        codes = 3 * distances + signs + 1
        is_used = np.bincount(codes.ravel()) > 0
        distance, sign = np.divmod(np.flatnonzero(is_used), 3)
        count = len(sign)

        terms = self._terms[distance]  # (R, L, N, H + 1)
        terms[sign == 0] -= self._terms[-1]
        terms[sign == 2] += self._terms[-1]
        tables = np.zeros((*terms.shape[1:], count + -count % _ROW_STEP), np.float32)
        tables[..., :count] = np.moveaxis(terms, 0, -1)
        relations = (is_used.cumsum(dtype=np.int32) - 1)[codes]
        return [{"relations": relations, "table": table} for table in tables]


def _places(block: Block) -> np.ndarray:
    """(T,) Where each token of a block that lies as (B, Q) comes to lie as (Q, B)."""
    return np.arange(len(block.ids)).reshape(-1, len(block.groups[0].absent)).T.ravel()


@cache
def _pooling_session() -> Session:
    return Session(cached(("pooling", int8.code_digest()), pooling_graph), threads=1)


def _sample(tokenizer: Tokenizer, walk: WalkSettings) -> Block:
    """A block of fixed text, so that no vector depends on what else is encoded."""
    length = min(walk.segment_length, _SAMPLE_TOKENS)
    # Its end, since `precision` tries its beginning.
    ids = tokenizer.with_comma_rule(False).encode(" ".join(calibration_texts())).ids
    rows = np.resize(ids[::-1], (_SAMPLE_TOKENS // length, length))[:, ::-1]
    segments = [Segment(number, 0, row) for number, row in enumerate(rows)]
    return pack(segments, Carried(), walk, (tokenizer.sep_id, tokenizer.cls_id), padded=False)
