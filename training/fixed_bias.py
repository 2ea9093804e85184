"""An attention bias that is one table for each layer, as trainable changes to an XLNet.

L layers, N heads, H head width, D model width, R distances from -CLAMP_LENGTH to CLAMP_LENGTH.
"""

import torch
from torch import Tensor, nn

from xlnet_retrieval.encoder.backends.relations import FIXING_SCALE
from xlnet_retrieval.model.xlnet import XLNet, sinusoids

CLAMP_LENGTH = 128  # the distance of pins
FARTHEST_TEXT = 100
# Directions of the sinusoid table weaker than this share of the strongest are left out.
_WEAKEST_DIRECTION = 1e-3


class FixedBias(nn.Module):
    """A bias for each distance, for pins, and for a key of another segment."""

    def __init__(self, model: XLNet, sample: Tensor, frozen_layers: int) -> None:
        """Start from the bias that `model` gives the mean query of (B, Q) `sample` ids."""
        super().__init__()
        self._frozen_layers = frozen_layers
        self._config = config = model.config
        distances = torch.arange(-CLAMP_LENGTH, CLAMP_LENGTH + 1)
        tables, gaps = [], []
        with torch.no_grad():
            for layer, states in zip(model.layer, model.eval()(sample).states, strict=False):
                own = layer.rel_attn
                query = torch.einsum("d,dnh->nh", states.mean(dim=(0, 1)), own.q)
                keys = own.position_keys(sinusoids(distances, config))  # (N, R, H)
                tables.append(torch.einsum("nh,nrh->nr", query + own.r_r_bias, keys) * own.scale)
                gap = own.seg_embed[1] - own.seg_embed[0]
                gaps.append(((query + own.r_s_bias) * gap).sum(dim=1) * own.scale)
        table = torch.stack(tables)
        self.by_distance = nn.Parameter(table - table.mean(dim=2, keepdim=True))  # (L, N, R)
        self.pins = nn.Parameter(torch.zeros(table.shape[:2]))  # (L, N)
        self.other_segment = nn.Parameter(torch.stack(gaps))  # (L, N)
        # The sinusoids can only give a smooth table, so the pins' bias comes in on a slope.
        slope = (distances - FARTHEST_TEXT) / (CLAMP_LENGTH - FARTHEST_TEXT)
        self.slope = nn.Buffer((1 - torch.cos(torch.pi * slope.clamp(0, 1))) / 2, persistent=False)
        waves = sinusoids(distances, type(config)(d_model=config.d_model, n_head=config.n_head))
        inverse = torch.linalg.pinv(waves.double(), rtol=_WEAKEST_DIRECTION).float()  # (D, R)
        self.inverse = nn.Buffer(inverse, persistent=False)

    def changes(self) -> dict[str, Tensor]:
        """The changes, as `with_changes` takes them. Each head uses its first channel alone."""
        heads, width = self._config.n_head, self._config.d_head
        first = torch.eye(width)[0].to(self.slope.device)  # (H,)
        spread = torch.kron(torch.eye(heads).to(first.device), first)  # (N, N * H)
        scale, changes = width**0.5 / FIXING_SCALE, {}
        with torch.autocast(first.device.type, enabled=False):
            tables = self.by_distance + self.pins[..., None] * self.slope
            for depth, (table, gap) in enumerate(zip(tables, self.other_segment, strict=True)):
                if depth < self._frozen_layers:
                    table, gap = table.detach(), gap.detach()
                other = scale * gap[:, None] * first
                own = {
                    "r:value": first.new_zeros(()),
                    "r:left": scale * self.inverse @ table.T,
                    "r:right": spread.clone(),
                    "seg_embed:value": torch.stack([torch.zeros_like(other), other]),
                    "r_r_bias:value": FIXING_SCALE * first.repeat(heads, 1),
                    "r_s_bias:value": FIXING_SCALE * first.repeat(heads, 1),
                }
                changes |= {f"layer.{depth}.rel_attn.{key}": value for key, value in own.items()}
        return changes
