"""XLNet's content stream as ONNX graphs: a layer's projection, attention and feed-forward part.

Shapes are those of `blocks`, with L layers, D model width, N heads, H head width and R relations.
A relation is how a query stands to a key: their distance, and whether their segment ids differ.
Each query is scored against each relation once, and the attention bias is looked up among those.
A model with a fixed bias (see `relations`) is given that instead.
"""

from typing import NamedTuple

import numpy as np

from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.backends.relations import layer_weights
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


class Samples(NamedTuple):
    """Inputs of a layer's four linear maps, on which their rounding to int8 is calibrated."""

    states: np.ndarray
    mixed: np.ndarray
    attended: np.ndarray
    inner: np.ndarray


def projection_graph(weights: Weights, depth: int, samples: Samples | None = None) -> Arrays:
    """From (T, D) states to each token's query, key and value, as (T, 3D). In int8 with samples."""
    graph, config, layer = Graph(), weights.config, layer_weights(weights.arrays, depth)
    width, scale = config.d_model, config.d_head**-0.5
    query, key, value = (layer[f"rel_attn.{name}"].reshape(width, width) for name in "qkv")
    if samples:  # what attention mixes is rounded next, so the values come in that rounding's steps
        value = value / int8.steps_for(samples.mixed)
    weight = np.concatenate([query * scale, key, value], axis=1)
    bias = np.pad(layer["rel_attn.r_w_bias"].ravel() * scale, (0, 2 * width))
    states = graph.input("states", np.float32, 2)
    return graph.finished([_linear(graph, states, weight, bias, samples and samples.states)])


def attention_graph(heads: int, fixed_bias: bool) -> Arrays:
    """Attention for one group in any layer, from (3 * (C + T), N, H) rows to (B, Q, N, H).

    It gathers every segment's first token before any second. The products can then read each
    head's rows where they are, with no further copy.
    """
    graph = Graph()
    rows = graph.input("rows", np.float32, 3)
    query, keys, values = (
        graph("Gather", rows, graph.input(name, np.int64, 2))  # (Q or K, B, N, H)
        for name in ("queries", "keys", "values")
    )
    if fixed_bias:
        bias = graph.input("bias", np.float32, 3)  # (N, Q, K)
    else:
        table = graph.input("table", np.float32, 3)  # (N, H + 1, R)
        relations = graph.input("relations", np.int32, 2)  # (Q, K) index into R
        shape = graph("Concat", graph("Shape", "keys", start=1), [heads, 1, 1], axis=0)
        with_one = graph("Pad", query, [0, 1], np.float32(1), [3])
        terms = graph("MatMul", graph("Transpose", with_one, perm=[1, 2, 0, 3]), table)
        bias = graph("GatherElements", terms, graph("Expand", relations, shape), axis=3)
    scores = graph("FusedMatMul", query, keys, transBatchA=1, transBatchB=1, transB=1)
    weights = graph("Softmax", graph("Add", scores, bias))  # (B, N, Q, K)
    mixed = graph("FusedMatMul", weights, values, transBatchB=1)  # (B, N, Q, H)
    return graph.finished([graph("Transpose", mixed, perm=[0, 2, 1, 3])])


def feed_forward_graph(
    weights: Weights, depth: int, samples: Samples | None = None, *, measuring: bool = False
) -> Arrays:
    """From (T, D) states and what attention mixed, to the next states. In int8 with samples.

    If it is `measuring`, the last two of `Samples` follow them.
    """
    graph, config, layer = Graph(), weights.config, layer_weights(weights.arrays, depth)
    states, mixed = graph.input("states", np.float32, 2), graph.input("mixed", np.float32, 2)

    def normalised(states: str, update: str, part: str) -> str:
        norm = layer[f"{part}.layer_norm.weight"], layer[f"{part}.layer_norm.bias"]
        total = graph("Add", states, update)
        return graph("LayerNormalization", total, *norm, epsilon=float(config.layer_norm_eps))

    merge = layer["rel_attn.o"].reshape(config.d_model, -1).T, np.zeros(config.d_model, np.float32)
    expand, contract = (
        (layer[f"ff.layer_{n}.weight"].T, layer[f"ff.layer_{n}.bias"]) for n in (1, 2)
    )
    update = _linear(graph, mixed, *merge, samples and samples.mixed, in_steps=True)
    attended = normalised(states, update, "rel_attn")
    operator, attributes = _ACTIVATIONS[config.ff_activation]
    expanded = _linear(graph, attended, *expand, samples and samples.attended)
    inner = graph(operator, expanded, **attributes)
    if samples:
        update = int8.activations_map(graph, inner, *contract, samples.inner)
    else:
        update = _linear(graph, inner, *contract, None)
    outputs = [normalised(attended, update, "ff"), attended, inner]
    return graph.finished(outputs if measuring else outputs[:1])


def _linear(
    graph: Graph,
    rows: str,
    weight: np.ndarray,
    bias: np.ndarray,
    sample: np.ndarray | None,
    *,
    in_steps: bool = False,
) -> str:
    """Apply an (I, O) weight and its bias: in int8, if there is a sample of the rows."""
    if sample is not None:
        return int8.fixed_map(graph, rows, weight, bias, sample, in_steps=in_steps)
    product = graph("MatMul", rows, weight)
    return graph("Add", product, bias) if bias.any() else product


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
    # In float32, a product's last bits would depend on the number of BLAS's threads.
    sinusoids = np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float64)
    terms = np.empty((len(distances) + 1, layers, config.n_head, config.d_head + 1), np.float32)
    for depth in range(layers):
        layer, own = layer_weights(weights.arrays, depth), terms[:, depth]
        own[:-1, :, :-1] = np.tensordot(sinusoids, layer["rel_attn.r"], 1)
        # Softmax ignores what all keys share, so only the embeddings' difference counts.
        own[-1, :, :-1] = layer["rel_attn.seg_embed"][1] - layer["rel_attn.seg_embed"][0]
        for rows, bias in ((own[:-1], "r_r_bias"), (own[-1], "r_s_bias")):
            extra = (layer[f"rel_attn.{bias}"] - layer["rel_attn.r_w_bias"]) * config.d_head**-0.5
            rows[..., -1] = (rows[..., :-1] * extra).sum(axis=-1)
    return terms
