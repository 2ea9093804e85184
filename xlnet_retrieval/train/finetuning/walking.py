"""The encoder's walk, with gradients. Shapes are those of `encoder.blocks`, with D model width.

Unlike in pretraining, gradients flow through memory: a segment learns what to leave for the next.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from xlnet_retrieval.encoder.blocks import Block, blocks
from xlnet_retrieval.encoder.settings import WalkSettings
from xlnet_retrieval.model.xlnet import BLOCKED, Relations, XLNet

_BLOCK_TOKENS = 16384


class TrainableWalk(nn.Module):
    def __init__(self, model: XLNet, walk: WalkSettings, ending: tuple[int, int]) -> None:
        super().__init__()
        self.model, self._walk, self._ending = model, walk, ending

    def forward(self, texts: Sequence[np.ndarray]) -> Tensor:
        """The (tokens, D) states of all the texts, end to end."""
        states: list[Tensor] = []
        carried: list[Tensor] = []
        for block in blocks(texts, self._walk, self._ending, _BLOCK_TOKENS):
            found, carried = self._run(block, carried)
            states.append(found)
        return torch.cat(states)

    def _run(self, block: Block, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        model, device = self.model, self.model.word_embedding.weight.device

        def move(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        _, length, keys = block.other_segment.shape
        distance, table = model.distances(length, keys - length, None, device)
        other_segment = move(block.other_segment)[:, None].float()
        relations = Relations(distance, other_segment, move(block.absent)[:, None, None] * BLOCKED)
        queries, remembered = move(block.queries), move(block.keys[:, : keys - length])
        unpad = move(block.unpad)

        states, carry = model.word_embedding(move(block.ids)), []  # (T, D)
        for depth, layer in enumerate(model.layer[: self._walk.layer]):
            history = torch.cat([carried[depth], states]) if carried else states  # (C + T, D)
            carry.append(history[move(block.carry)])
            rows = _take(states, queries)  # (B, Q, D)
            (rows,), _ = layer(rows, [rows], [relations], _take(history, remembered), table)
            states = _take(rows.flatten(0, 1), unpad)
        return _take(states, move(block.text_tokens)), carry


def _take(states: Tensor, places: Tensor) -> Tensor:
    """As `states[places]`, whose backward pass is slower."""
    return states.index_select(0, places.flatten()).view(*places.shape, states.shape[1])
