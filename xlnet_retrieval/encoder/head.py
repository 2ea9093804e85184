"""The head, which turns token states into vectors and codes.

T tokens, D model width, E width of a text's vector, C code bits.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from xlnet_retrieval.records import CODE_BITS
from xlnet_retrieval.threads import UNTHREADED_PRODUCT

_SUBSPACE_ROUNDS = 12


@dataclass(frozen=True)
class Output:
    """A projection of pooled states, which stands for a donor's pooling and dense layers."""

    weight: np.ndarray  # (D, E)
    bias: np.ndarray  # (E,)
    tanh: np.ndarray  # () whether tanh follows

    def __call__(self, means: np.ndarray) -> np.ndarray:
        projected: np.ndarray = means @ self.weight + self.bias
        return np.tanh(projected) if self.tanh else projected


@dataclass(frozen=True)
class Head:
    """Statistics that standardise token states, and a projection that gives their codes."""

    mean: np.ndarray  # (D,) taken from each state
    deviation: np.ndarray  # (D,) which then divides it
    code_mean: np.ndarray  # (D,) of the unit token vectors
    projection: np.ndarray  # (D, C)
    output: Output | None = None

    @property
    def dimension(self) -> int:
        """E, which is D unless there is an output projection."""
        return len(self.output.bias if self.output else self.mean)

    def vectors(self, sums: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """The (..., E) unit vectors of texts, from (..., D) sums of (...) standardised states."""
        if self.output is None:
            return unit(sums)
        return unit(self.output(sums / np.maximum(counts, 1).astype(np.float32)[..., None]))

    def token_arrays(self) -> dict[str, np.ndarray]:
        """The four arrays that act on each token's state."""
        return {name: array for name, array in vars(self).items() if name != "output"}

    def arrays(self) -> dict[str, np.ndarray]:
        """The head as it is stored. `from_arrays` reads it."""
        output = vars(self.output) if self.output else {}
        return self.token_arrays() | {f"output.{name}": array for name, array in output.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        output = {n.removeprefix("output."): a for n, a in arrays.items() if "." in n}
        own = {name: array for name, array in arrays.items() if "." not in name}
        return cls(**own, output=Output(**output) if output else None)

    def standardise(self, states: np.ndarray) -> np.ndarray:
        centred: np.ndarray = states - self.mean
        centred /= self.deviation
        return centred

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Project (T, D) standardised states to (T, C) values, whose signs are the token codes."""
        centred = unit(vectors) - self.code_mean
        # A few rows at a time. Given more, BLAS wakes its threads, which then spin on the cores
        # that the next block needs.
        rows = max(2, UNTHREADED_PRODUCT // self.projection.size)
        padded = np.pad(centred, ((0, -len(centred) % rows), (0, 0)))
        parts = padded.reshape(-1, rows, centred.shape[1]) @ self.projection
        return np.asarray(parts.reshape(-1, CODE_BITS)[: len(centred)])

    @classmethod
    def fit(cls, states: np.ndarray, *, standardise: bool) -> Self:
        """Fit to a (T, D) sample. Models tuned for retrieval need no standardising.

        The projection is a random rotation of the strongest directions. Subspace iteration finds
        them, since unlike eigenvectors it does not jump when rounding differs between machines.
        """
        states = states.astype(np.float64)
        mean, deviation = states.mean(axis=0), states.std(axis=0, ddof=1).clip(1e-6)
        if not standardise:
            mean, deviation = np.zeros_like(mean), np.ones_like(mean)
        units = unit((states - mean) / deviation)
        covariance = np.cov(units.T)
        covariance += np.eye(len(mean)) * (1e-2 * covariance.diagonal().mean() + 1e-12)
        # RandomState, since numpy promises never to change its numbers.
        projection = np.random.RandomState(0).randn(len(mean), CODE_BITS)
        for _ in range(_SUBSPACE_ROUNDS):
            left, _, right = np.linalg.svd(covariance @ projection, full_matrices=False)
            projection = left @ right
        parts = (mean, deviation, units.mean(axis=0), projection)
        stored = [part.astype(np.float32, order="C") for part in parts]
        return cls(stored[0], stored[1], stored[2], stored[3])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to unit length."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(lengths, 1e-12))


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Round vectors to int8. Each fills the range and keeps no scale: only direction counts."""
    peaks = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.rint(vectors * (127 / np.maximum(peaks, 1e-30))).astype(np.int8)


def calibration_texts() -> list[str]:
    """The fixed sample for models that bring no head. A change here changes their vectors."""
    text = Path(__file__).with_name("calibration.txt").read_text(encoding="utf-8")
    paragraphs = text.split("\n\n")
    # Short and long texts both: most of a long document is read with memory.
    return ["\n\n".join(paragraphs[at : at + 3]) for at in range(0, len(paragraphs), 3)]
