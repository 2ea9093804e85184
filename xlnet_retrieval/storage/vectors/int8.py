"""Arithmetic on the stored int8 vectors. D model width."""

import numpy as np

from xlnet_retrieval.threads import UNTHREADED_PRODUCT

_ROWS_IN_CACHE = 256  # that are floats at once


def unit_vectors(blobs: list[bytes], width: int) -> np.ndarray:
    """Convert stored vectors to (n, D) float32 of unit length."""
    return as_unit(np.frombuffer(b"".join(blobs), np.int8).reshape(-1, width))


def as_unit(rows: np.ndarray) -> np.ndarray:
    """Convert (n, D) int8 rows to float32 of unit length."""
    vectors = rows.astype(np.float32)
    vectors /= lengths(vectors)[:, None]
    return vectors


def products(rows: np.ndarray, query: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """Return the products of a (D,) query with (n, D) int8 rows, or with the `chosen` ones."""
    found = np.empty(len(rows if chosen is None else chosen), np.float32)
    block = np.empty((_ROWS_IN_CACHE, len(query)), np.float32)
    for start in range(0, len(found), _ROWS_IN_CACHE):
        place = slice(start, start + _ROWS_IN_CACHE)
        some = rows[place] if chosen is None else rows.take(chosen[place], axis=0)
        block[: len(some)] = some
        # Row by row: in a matrix product, a row's sum depends on where in the block it stands.
        np.vecdot(block[: len(some)], query, out=found[place])
    return found


def rough_products(rows: np.ndarray, queries: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """As `products` for (Q, D) queries at once. The last bits depend on the other rows."""
    found = np.empty((len(queries), len(chosen)), np.float32)
    block, columns = np.zeros((_ROWS_IN_CACHE, rows.shape[1]), np.float32), queries.T.copy()
    # Many small products. BLAS would share a large one with cores that search workers are using.
    step = 2 ** int(np.log2(np.clip(UNTHREADED_PRODUCT / queries.size, 1, _ROWS_IN_CACHE)))
    for start in range(0, len(chosen), _ROWS_IN_CACHE):
        some = rows.take(chosen[start : start + _ROWS_IN_CACHE], axis=0)
        block[: len(some)] = some
        each = (block.reshape(-1, step, len(columns)) @ columns).reshape(len(block), -1)
        found[:, start : start + len(some)] = each[: len(some)].T
    return found


def row_lengths(rows: np.ndarray) -> np.ndarray:
    """Return the lengths of (n, D) int8 rows, where n is at least 1."""
    blocks = (rows[at : at + _ROWS_IN_CACHE] for at in range(0, len(rows), _ROWS_IN_CACHE))
    return np.concatenate([lengths(block.astype(np.float32)) for block in blocks])


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the lengths of (n, D) float32 vectors, never quite 0."""
    return np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), np.float32(1e-30))
