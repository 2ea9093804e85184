"""XLNet's content stream as an ONNX graph for each layer, for segments of one shape.

Shapes are those of `blocks`, with L layers, D model width, N heads, H head width and R relations.
A relation is how a query stands to a key: their distance, and whether their segment ids differ.
Each query is scored against each relation once, and the attention bias is looked up among those.
A model with a fixed bias (see `relations`) is given that instead.

Tokens lie as (Q, B), every segment's first before any second. Attention can then read each head's
rows where they are, with no copy.
"""

from collections.abc import Sequence

import numpy as np

from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.backends.relations import has_fixed_bias
from xlnet_retrieval.encoder.backends.session import Graph
from xlnet_retrieval.model.cache import Arrays
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.records import CODE_BYTES

_ACTIVATIONS: dict[str, tuple[str, dict[str, object]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "silu": ("QuickGelu", {"alpha": 1.0}),
    "swish": ("QuickGelu", {"alpha": 1.0}),
}


def layer_graph(
    weights: Weights, depth: int, samples: Sequence[np.ndarray] | None = None
) -> Arrays:
    """One layer. The outputs are the (T, D) states, then the keys and the values to carry.

    With `samples`, which `measuring_graph` gives, the linear maps are in int8.
    """
    builder = _Builder(weights, depth, samples)
    return builder.graph.finished(builder.outputs)


def measuring_graph(weights: Weights, depth: int) -> Arrays:
    """As `layer_graph` in float32, but the outputs are the states and the linear maps' inputs."""
    builder = _Builder(weights, depth, None)
    return builder.graph.finished([builder.outputs[0], *builder.mapped])


def pooling_graph() -> Arrays:
    """`Backend.pool`, with the head's arrays among the inputs. P passages, C code bits."""
    graph = Graph()
    states, zeros = graph.input("states", np.float32, 2), graph.input("zeros", np.float32, 2)
    mean, deviation, code_mean = (
        graph.input(name, np.float32, 1) for name in ("mean", "deviation", "code_mean")
    )
    states = graph("Div", graph("Sub", states, mean), deviation)
    passages = graph.input("passages", np.int64, 2)  # (T, 1)
    # Token by token: in a matrix product, a sum would depend on its place in the block.
    sums = graph("ScatterND", zeros, passages, states, reduction="add")  # (P, D)
    lengths = graph("Max", graph("ReduceL2", states, [1]), np.float32(1e-12))
    centred = graph("Sub", graph("Div", states, lengths), code_mean)
    projected = graph("MatMul", centred, graph.input("projection", np.float32, 2))  # (T, C)
    bits = graph("CastLike", graph("Greater", projected, np.float32(0)), states)
    bit_values = np.kron(np.eye(CODE_BYTES), 2 ** np.arange(7, -1, -1)).T  # (C, C / 8)
    codes = graph("MatMul", bits, bit_values.astype(np.float32))
    return graph.finished([sums, graph("CastLike", codes, np.uint8(0))])


def relation_terms(weights: Weights, layers: int, farthest: int) -> np.ndarray:
    """(2 * farthest + 2, L, N, H + 1): a term for each distance, then one for another segment.

    A query, with its r_w_bias and a 1 at its end, times a term gives that term's part of the bias.
    """
    config = weights.config
    steps = np.arange(0, config.d_model, 2, dtype=np.float32)
    distances = np.arange(-farthest, farthest + 1, dtype=np.float32)
    angles = distances[:, None] * (1 / 10000 ** (steps / config.d_model))
    sinusoids = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    terms = np.empty((len(distances) + 1, layers, config.n_head, config.d_head + 1), np.float32)
    for depth in range(layers):
        layer, own = _layer_weights(weights, depth), terms[:, depth]
        own[:-1, :, :-1] = np.tensordot(sinusoids, layer["rel_attn.r"], 1)
        # Softmax ignores what all keys share, so only the embeddings' difference counts.
        own[-1, :, :-1] = layer["rel_attn.seg_embed"][1] - layer["rel_attn.seg_embed"][0]
        for rows, bias in ((own[:-1], "r_r_bias"), (own[-1], "r_s_bias")):
            extra = (layer[f"rel_attn.{bias}"] - layer["rel_attn.r_w_bias"]) * config.d_head**-0.5
            rows[..., -1] = (rows[..., :-1] * extra).sum(axis=-1)
    return terms


def _layer_weights(weights: Weights, depth: int) -> Arrays:
    prefix = f"layer.{depth}."
    return {n.removeprefix(prefix): w for n, w in weights.arrays.items() if n.startswith(prefix)}


class _Builder:
    """Builds the graph of one layer."""

    def __init__(self, weights: Weights, depth: int, samples: Sequence[np.ndarray] | None) -> None:
        graph, config = Graph(), weights.config
        self.graph, self._config, self._samples = graph, config, samples
        self._weights = _layer_weights(weights, depth)
        self.mapped: list[str] = []  # the linear maps' inputs
        self._keys = graph.input("keys", np.int64, 2)  # (K, B) index into C + T
        self._carry = graph.input("carry", np.int64, 1)
        rows, self._relations = graph("Shape", self._keys, start=1), None
        if not has_fixed_bias(weights.arrays):
            relations = graph.input("relations", np.int32, 2)  # (Q, K) index into R
            shape = graph("Concat", rows, [config.n_head, 1, 1], axis=0)
            self._relations = graph("Expand", relations, shape)  # (B, N, Q, K)
        self._by_head = graph("Concat", [-1], rows, [config.n_head, config.d_head], axis=0)
        states = graph.input("states", np.float32, 2)
        self._count = graph("Shape", states, end=1)
        self.outputs = self._layer(states)

    def _layer(self, states: str) -> list[str]:
        """Advance (T, D) states. Also returns the keys and values to carry."""
        graph, weights = self.graph, self._weights
        width, scale = self._config.d_model, self._config.d_head**-0.5
        q, k, v, o = (weights[f"rel_attn.{name}"].reshape(width, width) for name in "qkvo")
        nothing = np.zeros(width, np.float32)
        # What attention mixes is rounded next, so the values come in that rounding's steps.
        steps = self._steps(len(self.mapped) + 1)
        query, *pair = self._maps(
            states,
            (q * scale, weights["rel_attn.r_w_bias"].ravel() * scale),
            (k, nothing),
            (v / steps, nothing),
        )
        pair = [
            graph("Concat", graph.input(name, np.float32, 2), fresh, axis=0)  # (C + T, D)
            for name, fresh in zip(("carried_keys", "carried_values"), pair, strict=True)
        ]
        mixed = self._attend(query, *pair)
        (update,) = self._maps(mixed, (o.T, nothing), in_steps=True)
        states = self._normalise(states, update, "rel_attn")

        expand, contract = (
            (weights[f"ff.layer_{n}.weight"].T, weights[f"ff.layer_{n}.bias"]) for n in (1, 2)
        )
        operator, attributes = _ACTIVATIONS[self._config.ff_activation]
        inner = graph(operator, *self._maps(states, expand), **attributes)
        if self._samples is None:
            (update,) = self._maps(inner, contract)
        else:
            sample = self._samples[len(self.mapped)]
            update = int8.activations_map(graph, inner, self._count, *contract, sample)
            self.mapped.append(inner)
        carried = [graph("Gather", rows, self._carry) for rows in pair]
        return [self._normalise(states, update, "ff"), *carried]

    def _steps(self, which: int) -> np.ndarray | np.float32:
        """What one step of rounding is worth in each channel of an input of the linear maps."""
        return np.float32(1) if self._samples is None else int8.steps_for(self._samples[which])

    def _maps(
        self, rows: str, *maps: tuple[np.ndarray, np.ndarray], in_steps: bool = False
    ) -> list[str]:
        """Apply maps, each an (I, O) weight and its bias. Rows may be `in_steps` already."""
        graph, which = self.graph, len(self.mapped)
        self.mapped.append(rows)
        if self._samples is None:
            products = [graph("MatMul", rows, weight) for weight, _ in maps]
            pairs = zip(products, maps, strict=True)
            return [graph("Add", p, bias) if bias.any() else p for p, (_, bias) in pairs]
        steps = int8.steps_for(self._samples[which])
        whole = int8.rounded(graph, rows if in_steps else graph("Mul", rows, 1 / steps))
        return [
            int8.fixed_map(
                graph, whole, steps[:, None] * weight, bias, self._samples[which] / steps
            )
            for weight, bias in maps
        ]

    def _attend(self, query: str, keys: str, values: str) -> str:
        graph = self.graph
        keys, values = (graph("Gather", rows, self._keys) for rows in (keys, values))
        query, keys, values = (
            graph("Reshape", rows, self._by_head) for rows in (query, keys, values)
        )  # (Q or K, B, N, H)
        if self._relations is None:
            bias = graph.input("bias", np.float32, 3)  # (N, Q, K)
        else:
            table = graph.input("table", np.float32, 3)  # (N, H + 1, R)
            with_one = graph("Pad", query, [0, 1], np.float32(1), [3])
            terms = graph("MatMul", graph("Transpose", with_one, perm=[1, 2, 0, 3]), table)
            bias = graph("GatherElements", terms, self._relations, axis=3)
        scores = graph("FusedMatMul", query, keys, transBatchA=1, transBatchB=1, transB=1)
        weights = graph("Softmax", graph("Add", scores, bias))  # (B, N, Q, K)
        mixed = graph("FusedMatMul", weights, values, transBatchB=1)  # (B, N, Q, H)
        mixed = graph("Transpose", mixed, perm=[2, 0, 1, 3])
        return graph("Reshape", mixed, [-1, self._config.d_model])

    def _normalise(self, states: str, update: str, part: str) -> str:
        return self.graph(
            "LayerNormalization",
            self.graph("Add", states, update),
            self._weights[f"{part}.layer_norm.weight"],
            self._weights[f"{part}.layer_norm.bias"],
            epsilon=float(self._config.layer_norm_eps),
        )
