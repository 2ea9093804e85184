"""The CPU's back end: the graph of `graph.py` under ONNX Runtime. It needs no torch.

Shapes are those of `graph`.
"""

import numpy as np

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.backends.graph import (
    build_graph,
    measuring_graph,
    memory_names,
    relation_terms,
)
from xlnet_retrieval.encoder.backends.relations import farthest_distance, has_fixed_bias
from xlnet_retrieval.encoder.backends.session import Session
from xlnet_retrieval.encoder.blocks import Block, Carried, Group, Segment, pack
from xlnet_retrieval.encoder.head import calibration_texts
from xlnet_retrieval.model.cache import Arrays, cached
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.weights import Weights

PRECISIONS = ("fp32", "int8")
_TERMS = "relation_terms"
# A product whose rows are whole cache lines takes two thirds of the time.
_ROW_STEP = 16
# For each thread. In a larger block, what one step leaves for the next falls out of the cache.
_BLOCK_TOKENS = 264
_SAMPLE_TOKENS = 512


class CpuXLNet:
    """A `Backend` at one of `PRECISIONS`."""

    padded, one_shape = False, True

    def __init__(
        self, weights: Weights, tokenizer: Tokenizer, walk: WalkSettings, precision: str
    ) -> None:
        self.block_tokens = _BLOCK_TOKENS * thread_count()
        self._farthest = farthest_distance(weights.config, walk)
        self._fixed, self._pinned = has_fixed_bias(weights.arrays), walk.pinned
        self._embeddings = weights.arrays["word_embedding.weight"]
        self._memory_names = memory_names(walk.layer)
        self._no_memory = [np.empty((0, weights.config.d_model), np.float32)] * (2 * walk.layer)
        # Nearly every block of a long text has full segments. Their tables are worth keeping.
        self._full = (walk.segment_length + 2, walk.memory_length)
        self._usual: tuple[int, Arrays] | None = None  # by the count of pins
        in_int8 = precision == "int8" and walk.layer > 0

        def build() -> Arrays:
            self._terms = relation_terms(weights, walk.layer, self._farthest)
            samples = None
            if in_int8:
                measure = Session(measuring_graph(weights, walk))
                samples = measure(self._inputs(_sample(tokenizer, walk), None))
            return build_graph(weights, walk, samples) | {_TERMS: self._terms}

        rounding = in_int8 and (int8.weight_limit(), tokenizer.fingerprint, walk.to_json())
        shape = walk.layer, walk.pinned, self._farthest
        key = weights.key_with(*shape, rounding, int8.code_digest())
        arrays = cached(key, build)
        self._terms, self._session = arrays.pop(_TERMS), Session(arrays)

    def __call__(
        self, block: Block, memory: list[np.ndarray] | None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Run a block. Memory is each layer's (C, D) keys, then its values."""
        states, *memory = self._session(self._inputs(block, memory))
        return states, memory

    def _inputs(self, block: Block, memory: list[np.ndarray] | None) -> Arrays:
        (group,) = block.groups
        _, queries, keys = group.other_segment.shape
        if (queries, keys - queries - group.pinned) != self._full:
            relations = self._relations(group)
        else:
            if (usual := self._usual) is None or usual[0] != group.pinned:
                usual = self._usual = group.pinned, self._relations(group)
            relations = usual[1]
        rows, carried = len(group.absent), block.carried_in
        places = np.arange(len(block.ids)).reshape(queries, rows).T.ravel()  # from (B, Q) to (Q, B)
        key_places = np.concatenate([np.arange(carried), carried + places])
        return {
            "states": self._embeddings[block.ids.reshape(rows, queries).T.ravel()],
            "text_tokens": places[block.text_tokens],
            "keys": key_places[block.keys.reshape(rows, keys).T].copy(),
            "carry": key_places[block.carry],
            **relations,
            **dict(zip(self._memory_names, memory or self._no_memory, strict=True)),
        }

    def _relations(self, group: Group) -> Arrays:
        """Each layer's bias for a (Q, K) shape, or else its table of the relations' terms."""
        other_segment, farthest = group.other_segment[0], self._farthest
        if self._fixed:
            terms = self._terms[..., -1].transpose(1, 2, 0)  # (L, N, distances + 1)
            by_relation = np.concatenate([terms[..., :-1], terms[..., :-1] + terms[..., -1:]], 2)
            relations = group.distances(farthest) + farthest + other_segment * (2 * farthest + 1)
            return {f"bias_{n}": bias for n, bias in enumerate(by_relation.take(relations, axis=2))}
        queries, keys = len(other_segment), other_segment.shape[1] - group.pinned
        count = queries + keys + 1
        distances = keys - 1 - np.arange(count + -count % _ROW_STEP)
        rows = distances.clip(-farthest, farthest) + farthest
        rows[-2:] = -2, -1  # the farthest distance, and another segment
        tables = np.moveaxis(self._terms[rows], 0, -1).copy()  # (L, N, H + 1, R)
        inputs = {"other_segment": other_segment.astype(np.float32)}
        inputs |= {"pins": np.array([group.pinned])} if self._pinned else {}
        return inputs | {f"table_{n}": table for n, table in enumerate(tables)}


def _sample(tokenizer: Tokenizer, walk: WalkSettings) -> Block:
    """A block of fixed text, so that no vector depends on what else is encoded."""
    length = min(walk.segment_length, _SAMPLE_TOKENS)
    # Its end, since `precision` tries its beginning.
    ids = tokenizer.with_comma_rule(False).encode(" ".join(calibration_texts())).ids
    rows = np.resize(ids[::-1], (_SAMPLE_TOKENS // length, length))[:, ::-1]
    segments = [Segment(number, 0, row) for number, row in enumerate(rows)]
    return pack(segments, Carried(), walk, (tokenizer.sep_id, tokenizer.cls_id), padded=False)
