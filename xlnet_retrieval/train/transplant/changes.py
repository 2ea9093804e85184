"""The trainable changes that turn a converted donor into a working XLNet.

D model width, N heads, H head width, L low rank. `model.donor.with_changes` applies them.
"""

import torch
from torch import Tensor, nn

from xlnet_retrieval.model.donor import Converted
from xlnet_retrieval.model.xlnet import sinusoids
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes

_RELATIVE = ("r_r_bias", "r_s_bias", "seg_embed")
# Exact offsets reach 65 in some channels, which ruins int8. This ridge keeps them below 1 and
# leaves about a tenth of each bias for the fit to absorb.
_OFFSET_RIDGE = 1e-3
# Directions of the sinusoid table weaker than this share of the strongest are left out.
_WEAKEST_DIRECTION = 1e-3


def input_offsets(converted: Converted) -> list[Tensor]:
    """Find for each layer the (D,) offset c of its input that replaces the biases it lost.

    Attention weights sum to 1, so c comes out of the layer as (I + Wo Wv) c.
    """
    offsets = []
    for layer, lost in zip(converted.model.layer, converted.lost_biases, strict=True):
        identity = torch.eye(len(lost), dtype=torch.float64)
        attention = layer.get_submodule("rel_attn").state_dict()
        through = identity + attention["o"].flatten(1) @ attention["v"].flatten(1).T
        ridged = through.T @ through + _OFFSET_RIDGE * identity
        offsets.append(torch.linalg.solve(ridged, through.T @ lost.double()).float())
    return offsets


class TransplantChanges(TrainableChanges):
    """LoRA on the linear maps, new position keys, and shifts of the other layer weights."""

    def __init__(self, converted: Converted, offsets: list[Tensor], rank: int) -> None:
        weights, config = converted.model.state_dict(), converted.model.config
        # The sinusoids are badly conditioned, so `r` is learned in their whitened basis.
        table = sinusoids(torch.arange(-config.clamp_len, config.clamp_len + 1), config)
        _, strengths, directions = torch.linalg.svd(table.double(), full_matrices=False)
        strong = strengths > _WEAKEST_DIRECTION * strengths[0]
        basis = (directions[strong].T / strengths[strong]).float().contiguous()

        start = {"word_embedding.weight:shift": offsets[0].clone()}
        layers = {name: weight for name, weight in weights.items() if name.startswith("layer.")}
        for key, change in zero_changes(layers, LINEAR_MAPS, rank).items():
            if key.endswith("rel_attn.r:shift"):
                start[key.replace(":shift", ":right")] = torch.zeros(basis.shape[1], config.d_model)
            else:
                start[key] = change
        for depth, offset in enumerate(offsets):
            if depth:
                start[f"layer.{depth - 1}.ff.layer_norm.bias:shift"] += offset
            in_query = torch.einsum("d,dnh->nh", offset, weights[f"layer.{depth}.rel_attn.q"])
            for bias in ("r_w_bias", "r_r_bias", "r_s_bias"):
                start[f"layer.{depth}.rel_attn.{bias}:shift"] -= in_query
        super().__init__(start)
        self.basis = nn.Buffer(basis)

    def tensors(self) -> dict[str, Tensor]:
        """Return the changes as they are stored, with the fixed left factor of each `r`."""
        positions = [key for key in self.keys if key.endswith("rel_attn.r:right")]
        return self.changes() | {key.replace(":right", ":left"): self.basis for key in positions}

    def stored(self) -> dict[str, Tensor]:
        """Return a copy of `tensors` that shares no memory, as a file needs."""
        return {key: tensor.detach().to("cpu", copy=True) for key, tensor in self.tensors().items()}

    def by_kind(self) -> dict[str, list[Tensor]]:
        """Group the parameters by kind, since each kind needs a learning rate of its own."""
        kinds: dict[str, list[Tensor]] = {"position": [], "relative": [], "other": []}
        for key, value in self.changes().items():
            name = key.split(":")[0]
            kind = "relative" if name.endswith(_RELATIVE) else "other"
            kinds["position" if name.endswith("rel_attn.r") else kind].append(value)
        return kinds
