"""Exact search with torch, for a GPU or a search that FAISS cannot take. Q queries, D width."""

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.devices import exclusive
from xlnet_retrieval.storage.vectors.protocol import Gpu, OnGpu

_ROWS_AT_ONCE = 131072  # as float32 for a moment


class TorchGpu(Gpu):
    """A device on which torch searches every row."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def free_bytes(self) -> int:
        """Return how much of a CUDA device's memory is free. FAISS has no call for it."""
        return int(torch.cuda.mem_get_info(self._device)[0])

    def exact(self, width: int) -> "_TorchCopy":
        return _TorchCopy(self._device)

    def compressed(self, lists: object, rows: np.ndarray) -> "_TorchCopy":
        copy = _TorchCopy(self._device)
        copy.add(rows)
        return copy


class _TorchCopy(OnGpu):
    """Rows on the device. They stay int8, which takes a quarter of the memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._blocks: list[tuple[Tensor, Tensor]] = []  # (n, D) rows and their (n,) lengths

    def add(self, rows: np.ndarray) -> None:
        blocks = list(self._blocks)  # a search may be going through the old list
        with exclusive(self._device):
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                block = torch.tensor(rows[start : start + _ROWS_AT_ONCE], device=self._device)
                if blocks and len(blocks[-1][0]) + len(block) <= _ROWS_AT_ONCE:
                    block = torch.cat([blocks.pop()[0], block])
                blocks.append((block, block.float().norm(dim=1).clamp_min(1e-30)))
        self._blocks = blocks

    def nearest(self, queries: np.ndarray, depth: int, allowed: np.ndarray | None) -> np.ndarray:
        with exclusive(self._device):
            vectors = torch.tensor(queries, device=self._device)
            best = vectors.new_empty((len(queries), 0))  # (Q, depth) so far
            numbers, start = best.long(), 0
            for rows, lengths in self._blocks:
                own = torch.arange(start, start + len(rows), device=self._device)
                cosines = vectors @ rows.float().T / lengths
                if allowed is not None:
                    mask = np.zeros(len(rows), bool)  # rows added after the mask are not allowed
                    mask[: len(allowed[start:])] = allowed[start : start + len(rows)]
                    cosines.masked_fill_(torch.tensor(~mask, device=self._device), -torch.inf)
                best = torch.cat([best, cosines], dim=1)
                best, places = best.topk(min(depth, best.shape[1]), sorted=False)
                numbers = torch.cat([numbers, own.expand(len(queries), -1)], dim=1)
                numbers = numbers.gather(1, places)
                start += len(rows)
            return numbers.cpu().numpy()


def on_cuda(number: int) -> TorchGpu:
    return TorchGpu(torch.device("cuda", number))
