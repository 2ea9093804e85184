"""K-NRM as in the XLNet paper's ClueWeb09-B experiment: 11 kernels and nothing else.

Q query tokens, T text tokens, D model width, K kernels.
"""

import torch
from torch import Tensor

from xlnet_retrieval.ranking.kernels import MEANS, soft_counts
from xlnet_retrieval.records import PLAIN_PREFIX

FEATURES = tuple(f"{PLAIN_PREFIX}{mean:+.1f}" for mean in MEANS)
_WIDTHS = (1e-3, *[0.1] * 10)
_QUERY_TOKENS_AT_ONCE = 256


def counts(query: Tensor, text: Tensor) -> Tensor:
    """(Q, K), from (Q, D) and (T, D) unit vectors. The counts of a text's parts add up."""
    parts = query.split(_QUERY_TOKENS_AT_ONCE)
    return torch.cat([soft_counts(part @ text.T, _WIDTHS) for part in parts])


def features(totals: Tensor) -> Tensor:
    """(Q, K) counts over a whole document -> (K,)."""
    return 0.01 * totals.clamp_min(1e-10).log().sum(dim=0)
