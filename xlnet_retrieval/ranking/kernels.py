"""Kernel pooling (Xiong et al., 2017). Q query tokens, T text tokens, K kernels, C code bits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

MEANS = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1, -0.1, -0.3, -0.5, -0.7, -0.9)
# The paper's first kernel takes identical vectors only, which contextual ones rarely are.
WIDTHS = (0.05, *[0.1] * 10)


def code_signs(codes: bytes, bits: int, device: torch.device) -> Tensor:
    """Stored token codes as (T, C) of plus and minus one."""
    unpacked = np.unpackbits(np.frombuffer(codes, np.uint8)).reshape(-1, bits)
    return torch.from_numpy(unpacked).to(device, torch.float32).mul_(2).sub_(1)


def match_matrix(query: Tensor, signs: Tensor) -> Tensor:
    """(Q, T) estimates of the cosine. The query keeps its magnitudes; its own code gives 1."""
    return (query / query.abs().sum(dim=1, keepdim=True).clamp_min(1e-12)) @ signs.T


def soft_counts(matches: Tensor, spreads: Sequence[float] = WIDTHS) -> Tensor:
    """(Q, T) -> (Q, K): how many text tokens lie near each kernel's mean."""
    means, widths = matches.new_tensor(MEANS)[:, None], matches.new_tensor(spreads)[:, None]
    distance = (matches[:, None] - means).div_(widths)  # (Q, K, T)
    # The floor keeps exp away from denormal numbers, which are slow.
    return distance.square_().mul_(-0.5).clamp_min_(-60).exp_().sum(dim=2)
