"""How a query stands to a key: their distance, and whether their segment ids differ.

XLNet scores each query against each relation. A model whose position keys and segment embeddings
are tiny, and whose `r_r_bias` and `r_s_bias` are huge, gives every query the same scores: its
attention bias is one fixed table for each layer, which is much faster.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.folder import WalkSettings

T = TypeVar("T")

# What such a model multiplies its biases by, and divides the keys by. A query's own part of the
# score is then below float32's rounding.
FIXING_SCALE = 2.0**24
RELATIVE_WEIGHTS = ("rel_attn.r", "r_r_bias", "r_s_bias", "seg_embed")


def layer_weights(weights: Mapping[str, T], depth: int) -> dict[str, T]:
    """One layer's weights, with the layer's prefix taken off their names."""
    prefix = f"layer.{depth}."
    return {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}


def has_fixed_bias(weights: Mapping[str, Any]) -> bool:
    """Whether a model's attention bias is the same for every query. Takes arrays or tensors."""
    biases = (w for name, w in weights.items() if name.endswith(("r_r_bias", "r_s_bias")))
    return all(bool(abs(bias[:, 0]).min() >= FIXING_SCALE) for bias in biases)


def farthest_distance(config: XLNetConfig, walk: WalkSettings) -> int:
    """The greatest distance that a walk tells from the others."""
    if walk.pinned:
        if config.clamp_len <= 0:
            raise ConfigError("pinned_length needs a model with a clamp_len, where pins lie")
        return config.clamp_len
    reach = walk.segment_length + 2 + walk.memory_length
    return min(reach, config.clamp_len) if config.clamp_len > 0 else reach
