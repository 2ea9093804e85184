"""The walk as a user of transformers would write it. Tests and benchmarks compare ours with it."""

import numpy as np
import torch
from transformers import XLNetModel

from xlnet_retrieval.model.folder import WalkSettings


@torch.no_grad()
def walk_in_transformers(
    model: XLNetModel, ids: np.ndarray, walk: WalkSettings, sep: int, cls: int
) -> torch.Tensor:
    """The (tokens, width) states of one text, a segment at a time."""
    model.mem_len, model.reuse_len = walk.memory_length, walk.segment_length
    states, mems = [torch.empty(0, model.config.d_model, device=model.device)], None
    for start in range(0, len(ids), walk.segment_length):
        row = torch.tensor(
            [[*ids[start : start + walk.segment_length], sep, cls]], device=model.device
        )
        segments = torch.full_like(row, walk.text_segment)
        segments[0, -1] = 2
        output = model(
            row,
            token_type_ids=segments,
            mems=mems,
            use_mems=walk.memory_length > 0,
            output_hidden_states=walk.layer < model.config.n_layer,
        )
        layer = output.hidden_states[walk.layer] if output.hidden_states else output[0]
        states.append(layer[0, :-2])
        mems = output.mems
    return torch.cat(states).cpu()
