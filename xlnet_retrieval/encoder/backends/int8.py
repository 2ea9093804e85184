"""Linear maps in int8, under ONNX Runtime. T tokens, I inputs, O outputs.

No token depends on its neighbours. Normalised states have a fixed scale for each channel, and the
activation function's results, whose range varies far more, have one for each token.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.backends.session import Graph, Session, Value
from xlnet_retrieval.model.cache import Arrays, cached
from xlnet_retrieval.model.files import file_digest

# The byte that stands for 0. No activation function goes far below 0, so its results get more of
# the range above.
_MIDDLE, _LOW = 128, 32
_LEAST_ACTIVATION = -0.28

# A channel's range: so far beyond a sample's greatest value, or its mean by so many deviations.
_HEADROOM, _DEVIATIONS = 1.1, 4.5
# This share of the channels get one range. A narrow one gains little from a range of its own, and
# is the likeliest to exceed it on other text.
_SHARING = 0.7


class Matrix(NamedTuple):
    """A rounded weight."""

    whole: np.ndarray  # (I, O) int8
    scales: np.ndarray  # (O,)

    @classmethod
    def of(cls, weight: np.ndarray) -> "Matrix":
        scales = np.abs(weight).max(axis=0).clip(1e-30) / weight_limit()
        return cls(np.rint(weight / scales).astype(np.int8, order="C"), scales)


def steps_for(sample: np.ndarray) -> np.ndarray:
    """(I,) What one step of rounding is worth in each channel of rows like the (T, I) sample."""
    usual = np.abs(sample.mean(axis=0)) + _DEVIATIONS * sample.std(axis=0)
    ranges = np.maximum(_HEADROOM * np.abs(sample).max(axis=0), usual).clip(1e-6)
    return np.asarray(np.maximum(ranges, np.quantile(ranges, _SHARING)) / 127, np.float32)


def fixed_map(
    graph: Graph,
    rows: str,
    weight: np.ndarray,
    bias: np.ndarray,
    sample: np.ndarray,
    *,
    in_steps: bool,
) -> str:
    """Apply a map to rows like the sample. They may be `in_steps` of its rounding already."""
    steps, one, zero = steps_for(sample), np.float32(1), np.uint8(_MIDDLE)
    whole = graph("QuantizeLinear", rows if in_steps else graph("Mul", rows, 1 / steps), one, zero)
    matrix = Matrix.of(weight := steps[:, None] * weight)
    bias = bias + _lost(weight, matrix, sample / steps)
    return graph(
        "MatMulIntegerToFloat", whole, matrix.whole, one, matrix.scales, zero, np.int8(0), bias
    )


def activations_map(
    graph: Graph, rows: str, weight: np.ndarray, bias: np.ndarray, sample: np.ndarray
) -> str:
    """Apply a map to rows that come from the activation function."""
    scales = graph("Mul", graph("ReduceMax", rows, [1]), np.float32(1 / (255 - _LOW)))
    scales = graph("Max", scales, np.float32(-_LEAST_ACTIVATION / _LOW))
    matrix = Matrix.of(weight)
    products = _product(graph, rows, scales, _LOW, *matrix)
    return graph("Add", products, bias + _lost(weight, matrix, sample))


def _lost(weight: np.ndarray, matrix: Matrix, sample: np.ndarray) -> np.ndarray:
    """What rounding a weight takes from an average row. Pooling would not average that away."""
    # Not by BLAS, whose last bits depend on its number of threads.
    return np.asarray(np.einsum("i,io", sample.mean(axis=0), weight - matrix.whole * matrix.scales))


def _product(
    graph: Graph, rows: str, row_scales: str, zero: int, whole: Value, scales: Value
) -> str:
    """The (T, O) product of a `Matrix` and rows, which are rounded by their (T, 1) scales."""
    zeros = graph("Expand", np.uint8(zero), graph("Shape", rows, end=1))
    bytes_ = graph("QuantizeLinear", rows, graph("Squeeze", row_scales, [1]), zeros, axis=0)
    sums = graph("MatMulIntegerToFloat", bytes_, whole, np.float32(1), scales, np.uint8(zero))
    return graph("Mul", sums, row_scales)


def multiply(rows: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Multiply (T, I) float32 rows by a matrix, outside any graph."""
    return _multiplier()({"rows": rows, **matrix._asdict()})[0]


@cache
def weight_limit() -> int:
    """The largest weight for which products are exact on this CPU.

    Without int8 dot-product instructions (VNNI), pairs of products saturate at 16 bits above 63.
    """
    size = 64
    extreme = Matrix(np.full((size, size), 127, np.int8), np.ones(size, np.float32))
    inputs = {"rows": np.ones((size, size), np.float32), **extreme._asdict()}
    (sums,) = Session(_product_graph())(inputs)
    return 127 if np.allclose(sums, 127 * size) else 63


@cache
def code_digest() -> list[str]:
    """For the cache's keys, so that a graph is never that of another release."""
    return list(map(file_digest, sorted(Path(__file__).parent.glob("*.py"))))


@cache
def _multiplier() -> Session:
    return Session(_product_graph(), thread_count())


def _product_graph() -> Arrays:
    def build() -> Arrays:
        graph = Graph()
        given = graph.input("rows", np.float32, 2)
        largest = graph("ReduceMax", graph("Abs", given), [1])
        scales = graph("Mul", largest, np.float32(1 / 127))
        matrix = graph.input("whole", np.int8, 2), graph.input("scales", np.float32, 1)
        return graph.finished([_product(graph, given, scales, _MIDDLE, *matrix)])

    return cached(("int8 product", code_digest()), build)
