"""The CPU's back end: the graphs of `graph.py` under ONNX Runtime. It needs no torch.

Each block runs on one thread, since threads that share a block wait for each other at every
operator. A layer needs only the same layer of the block before, so the blocks of one text follow
each other through the model. Shapes are those of `graph`.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.backends import graph, int8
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
# Not eight segments of the default model: their rows would compete for a few lines of the cache.
_BLOCK_TOKENS = 512
_BLOCKS_A_THREAD = 4  # under way, so that there is one to run while others wait for their memory
_SAMPLE_TOKENS = 512

_Carry = list[Future[np.ndarray]]  # each layer's (C, 3D) projected rows, once they are there


class _FutureMemory(NamedTuple):
    """What the blocks so far will leave. Pins come apart, so that a new part waits for no other."""

    pins: _Carry  # of the block that read them, where they are the first rows
    latest: _Carry  # of the last block
    carried: Carried
    scheduler: Scheduler  # of this walk


class _Deferred(NamedTuple):
    """A block's states, which are computed when they are fetched or pooled."""

    steps: Steps[np.ndarray]
    scheduler: Scheduler


class _Attention(NamedTuple):
    """What one group's attention needs besides the projected rows."""

    tokens: np.ndarray  # (B * Q,) index into T
    indices: Arrays
    relations: list[Arrays]  # for each layer


class CpuXLNet:
    """An `EncodingBackend` at one of `PRECISIONS`."""

    padded, block_tokens = False, _BLOCK_TOKENS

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
        self._spare: list[np.ndarray] = []
        config, in_int8 = weights.config, precision == "int8" and walk.layer > 0
        self._by_head = (-1, config.n_head, config.d_head)
        shape = config.n_head, self._fixed
        attention = cached(
            ("attention", shape, int8.code_digest()), partial(graph.attention_graph, *shape)
        )
        self._attention = Session(attention)

        def build() -> Arrays:
            self._terms = graph.relation_terms(weights, walk.layer, self._farthest)
            arrays, measured = {_TERMS: self._terms}, self._measure(weights, tokenizer, walk)
            for depth in range(walk.layer):
                samples = next(measured) if in_int8 else None
                for step, make in enumerate((graph.projection_graph, graph.feed_forward_graph)):
                    made = make(weights, depth, samples)
                    arrays |= {f"{2 * depth + step}/{name}": array for name, array in made.items()}
            return arrays

        rounding = in_int8 and (int8.weight_limit(), tokenizer.fingerprint, walk.to_json())
        key = weights.key_with(walk.layer, self._farthest, rounding, int8.code_digest())
        arrays = cached(key, build)
        self._terms = arrays.pop(_TERMS)
        graphs: list[Arrays] = [{} for _ in range(2 * walk.layer)]
        for name, array in arrays.items():
            step, _, name = name.partition("/")
            graphs[int(step)][name] = array
        sessions = list(map(Session, graphs))
        self._layers = list(zip(sessions[::2], sessions[1::2], strict=True))

    def _measure(
        self, weights: Weights, tokenizer: Tokenizer, walk: WalkSettings
    ) -> Iterator[graph.Samples]:
        """Run a block of fixed text in float32, and yield each layer's samples."""
        block = _sample(tokenizer, walk)
        states, groups = self._embeddings[block.ids], list(self._groups(block))
        for depth in range(walk.layer):
            (rows,) = Session(graph.projection_graph(weights, depth))({"states": states})
            inputs = {"states": states, "mixed": self._attend(rows, groups, depth, len(states))}
            states, *rest = Session(graph.feed_forward_graph(weights, depth, measuring=True))(
                inputs
            )
            yield graph.Samples(*inputs.values(), *rest)

    def __call__(
        self, block: Block, memory: _FutureMemory | None
    ) -> tuple[_Deferred, _FutureMemory]:
        """Prepare a block. It must be fetched or pooled, since later blocks wait for it."""
        before = memory or _FutureMemory([], [], Carried(), Scheduler(self._threads))
        carry: _Carry = [Future() for _ in self._layers]
        pins = (
            carry if (block.carry[: block.carried.pins] >= block.carried_in).any() else before.pins
        )
        states = _Deferred(self._run(block, before, carry), before.scheduler)
        return states, _FutureMemory(pins, carry, block.carried, before.scheduler)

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

    def _run(self, block: Block, memory: _FutureMemory, carry: _Carry) -> Steps[np.ndarray]:
        """Run the layers, each as soon as its memory is there."""
        scratch = self._scratch(block.carried_in + len(block.ids))
        try:
            groups, pins, carried = list(self._groups(block)), memory.carried.pins, block.carried_in
            sources = [
                (source, slice(start, stop))
                for source, start, stop in ((memory.pins, 0, pins), (memory.latest, pins, carried))
                if ((block.keys >= start) & (block.keys < stop)).any()
            ]
            states = self._embeddings[block.ids]
            rows = scratch[: carried + len(states)]
            for depth, (projection, feed_forward) in enumerate(self._layers):
                if depth:
                    (rows[carried:],) = projection({"states": states})
                else:  # a token's first projection depends on its id alone
                    _, firsts, which = np.unique(block.ids, return_index=True, return_inverse=True)
                    (distinct,) = projection({"states": states[firsts]})
                    distinct.take(which, axis=0, out=rows[carried:], mode="clip")  # with no buffer
                for source, place in sources:
                    yield source[depth]
                    rows[place] = source[depth].result()[place]
                carry[depth].set_result(rows[block.carry])
                mixed = self._attend(rows, groups, depth, len(states))
                if depth == len(self._layers) - 1:  # nothing reads the other tokens' last states
                    states, mixed = states[block.text_tokens], mixed[block.text_tokens]
                (states,) = feed_forward({"states": states, "mixed": mixed})
            return states if self._layers else states[block.text_tokens]
        except BaseException as error:
            for future in carry:
                if not future.done():
                    future.set_exception(error)
            raise
        finally:
            self._spare.append(scratch)

    def _scratch(self, rows: int) -> np.ndarray:
        """Room for projected rows. It is reused, since fresh pages are slow to get."""
        with suppress(IndexError):
            if len(spare := self._spare.pop()) >= rows:
                return spare
        return np.empty((rows, 3 * self._embeddings.shape[1]), np.float32)

    def _attend(
        self, rows: np.ndarray, groups: list[_Attention], depth: int, tokens: int
    ) -> np.ndarray:
        """Mix (T, D) values from the (C + T, 3D) projected rows."""
        mixed = np.empty((tokens, rows.shape[1] // 3), np.float32)
        inputs = {"rows": rows.reshape(self._by_head)}
        for group in groups:
            (found,) = self._attention(inputs | group.indices | group.relations[depth])
            if len(groups) == 1:  # its tokens are in order
                return found.reshape(tokens, -1)
            mixed[group.tokens] = found.reshape(len(group.tokens), -1)
        return mixed

    def _groups(self, block: Block) -> Iterator[_Attention]:
        queries_at = keys_at = 0
        for group in block.groups:
            count, length, reach = group.shape
            tokens = block.queries[queries_at : (queries_at := queries_at + count * length)]
            keys = block.keys[keys_at : (keys_at := keys_at + count * reach)]
            queries = 3 * (block.carried_in + tokens.reshape(count, length).T.copy())
            keys = 3 * keys.reshape(count, reach).T.copy()
            if (length, reach - length - group.pinned) != self._full:
                relations = self._relations(group)
            else:
                if (usual := self._usual) is None or usual[0] != group.pinned:
                    usual = self._usual = group.pinned, self._relations(group)
                relations = usual[1]
            indices = {"queries": queries, "keys": keys + 1, "values": keys + 2}
            yield _Attention(tokens, indices, relations)

    def _relations(self, group: Group) -> list[Arrays]:
        """Number the relations of a (Q, K) shape, and give each layer's table of their terms."""
        (_, queries, keys), (segment_ids,) = group.shape, group.segment_ids
        other_segment = segment_ids[-queries:, None] != segment_ids
        distances = group.distances(self._farthest) + self._farthest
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


@cache
def _pooling_session() -> Session:
    return Session(cached(("pooling", int8.code_digest()), graph.pooling_graph))


def _sample(tokenizer: Tokenizer, walk: WalkSettings) -> Block:
    """A block of fixed text, so that no vector depends on what else is encoded."""
    length = min(walk.segment_length, _SAMPLE_TOKENS)
    # Its end, since `precision` tries its beginning.
    ids = tokenizer.with_comma_rule(False).encode(" ".join(calibration_texts())).ids
    rows = np.resize(ids[::-1], (_SAMPLE_TOKENS // length, length))[:, ::-1]
    segments = [Segment(number, 0, row) for number, row in enumerate(rows)]
    return pack(segments, Carried(), walk, (tokenizer.sep_id, tokenizer.cls_id), padded=False)
