"""A document's encoding, in the form that is stored. P passages, T tokens, D model width."""

from dataclasses import dataclass

import numpy as np

CODE_BITS = 128
CODE_BYTES = CODE_BITS // 8


@dataclass(frozen=True)
class Encoded:
    vector: np.ndarray  # (D,) int8, of the whole document
    offsets: np.ndarray  # (P, 2) code points of the text
    vectors: np.ndarray  # (P, D) int8
    codes: list[bytes]  # CODE_BYTES for each token of each passage

    @property
    def tokens(self) -> int:
        return sum(map(len, self.codes)) // CODE_BYTES


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Only direction matters, so each vector fills the int8 range and needs no scale."""
    peaks = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.rint(vectors * (127 / np.maximum(peaks, 1e-30))).astype(np.int8)


def unit_vectors(blobs: list[bytes], width: int) -> np.ndarray:
    """Stored int8 vectors as (n, D) float32 of unit length."""
    return as_unit(np.frombuffer(b"".join(blobs), np.int8).reshape(-1, width))


def as_unit(rows: np.ndarray) -> np.ndarray:
    """(n, D) int8 as float32 of unit length."""
    vectors = rows.astype(np.float32)
    vectors /= lengths(vectors)[:, None]
    return vectors


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Of (n, D) float32 vectors. Never 0."""
    return np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), np.float32(1e-30))
