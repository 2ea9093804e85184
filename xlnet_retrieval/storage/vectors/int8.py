"""Conversion of the stored int8 vectors to floats. D model width."""

import numpy as np


def unit_vectors(blobs: list[bytes], width: int) -> np.ndarray:
    """Convert stored vectors to (n, D) float32 of unit length."""
    return as_unit(np.frombuffer(b"".join(blobs), np.int8).reshape(-1, width))


def as_unit(rows: np.ndarray) -> np.ndarray:
    """Convert (n, D) int8 rows to float32 of unit length."""
    vectors = rows.astype(np.float32)
    vectors /= lengths(vectors)[:, None]
    return vectors


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the lengths of (n, D) float32 vectors, never quite 0."""
    return np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), np.float32(1e-30))
