"""Linear maps in int8, under ONNX Runtime. T tokens, I inputs, O outputs.

Each token has its own scale, so no token depends on its neighbours.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.encoder.backends.session import Graph, Session, Value
from xlnet_retrieval.model.cache import Arrays, cached
from xlnet_retrieval.model.files import file_digest

# The byte that stands for 0. No activation function goes far below 0, so its results get more of
# the range above.
_MIDDLE, _LOW = 128, 32
_LEAST_ACTIVATION = -0.28

Zeros = dict[int, str]  # (T,) copies of each of the two, in a graph


class Rows(NamedTuple):
    """Rounded rows, in a graph."""

    whole: str  # (T, I) uint8
    scales: str  # (T, 1)
    zero: np.uint8


class Matrix(NamedTuple):
    """A rounded weight."""

    whole: np.ndarray  # (I, O) int8
    scales: np.ndarray  # (O,)

    @classmethod
    def of(cls, weight: np.ndarray) -> "Matrix":
        scales = np.abs(weight).max(axis=0).clip(1e-30) / weight_limit()
        return cls(np.rint(weight / scales).astype(np.int8, order="C"), scales)


def zeros_for(graph: Graph, rows: str) -> Zeros:
    """What `rounded` needs for any rows that are as many as these."""
    count = graph("Shape", rows, end=1)
    return {zero: graph("Expand", np.uint8(zero), count) for zero in (_MIDDLE, _LOW)}


def rounded(graph: Graph, rows: str, zeros: Zeros, *, activations: bool = False) -> Rows:
    """Round (T, I) rows. `activations` says that they come from the activation function."""
    zero = _LOW if activations else _MIDDLE
    largest = graph("ReduceMax", rows if activations else graph("Abs", rows), [1])
    scales = graph("Mul", largest, np.float32(1 / (255 - zero)))
    if activations:
        scales = graph("Max", scales, np.float32(-_LEAST_ACTIVATION / _LOW))
    whole = graph("QuantizeLinear", rows, graph("Squeeze", scales, [1]), zeros[zero], axis=0)
    return Rows(whole, scales, np.uint8(zero))


def product(graph: Graph, rows: Rows, whole: Value, scales: Value) -> str:
    """The (T, O) product of rounded rows and a `Matrix`."""
    sums = graph("MatMulIntegerToFloat", rows.whole, whole, np.float32(1), scales, rows.zero)
    return graph("Mul", sums, rows.scales)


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
    (sums,) = Session(_product_graph(), threads=1)(inputs)
    return 127 if np.allclose(sums, 127 * size) else 63


@cache
def code_digest() -> list[str]:
    """For the cache's keys, so that a graph is never that of another release."""
    return list(map(file_digest, sorted(Path(__file__).parent.glob("*.py"))))


@cache
def _multiplier() -> Session:
    return Session(_product_graph())


def _product_graph() -> Arrays:
    def build() -> Arrays:
        graph = Graph()
        given = graph.input("rows", np.float32, 2)
        rows = rounded(graph, given, zeros_for(graph, given))
        matrix = graph.input("whole", np.int8, 2), graph.input("scales", np.float32, 1)
        return graph.finished([product(graph, rows, *matrix)])

    return cached(("int8 product", code_digest()), build)
