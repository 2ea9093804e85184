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
        self._fixed = has_fixed_bias(weights.arrays)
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
                measure = Session(measuring_graph(weights, walk.layer))
                samples = measure(self._inputs(_sample(tokenizer, walk), None))
            return build_graph(weights, walk.layer, samples) | {_TERMS: self._terms}

        rounding = in_int8 and (int8.weight_limit(), tokenizer.fingerprint, walk.to_json())
        key = weights.key_with(walk.layer, self._farthest, rounding, int8.code_digest())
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
        """Number the relations of a (Q, K) shape, and give each layer's table of their terms."""
        other_segment, distances = group.other_segment[0], group.distances(self._farthest)
        queries, keys = other_segment.shape
        distances += self._farthest
        if self._fixed:
            terms = self._terms[..., -1].transpose(1, 2, 0)  # (L, N, distances + 1)
            by_relation = np.concatenate([terms[..., :-1], terms[..., :-1] + terms[..., -1:]], 2)
            biases = by_relation.take(distances + other_segment * (len(self._terms) - 1), axis=2)
            return {f"bias_{depth}": bias for depth, bias in enumerate(biases)}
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
        return {"relations": relations} | {f"table_{n}": table for n, table in enumerate(tables)}


def _sample(tokenizer: Tokenizer, walk: WalkSettings) -> Block:
    """A block of fixed text, so that no vector depends on what else is encoded."""
    length = min(walk.segment_length, _SAMPLE_TOKENS)
    # Its end, since `precision` tries its beginning.
    ids = tokenizer.with_comma_rule(False).encode(" ".join(calibration_texts())).ids
    rows = np.resize(ids[::-1], (_SAMPLE_TOKENS // length, length))[:, ::-1]
    segments = [Segment(number, 0, row) for number, row in enumerate(rows)]
    return pack(segments, Carried(), walk, (tokenizer.sep_id, tokenizer.cls_id), padded=False)
