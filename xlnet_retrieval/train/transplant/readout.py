"""Predicting a donor's [CLS] state from the mean of a text's states. B texts, D model width.

A passage is a run of tokens within a longer text, so it has no [CLS] of its own.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_KEPT = 0.99  # of the statistics at each step, since the student's states keep changing


class Readout(nn.Module):
    """An affine map, fitted by ridge regression to the recent steps' pairs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Sums of the products of [mean, 1] with [mean, 1, state].
        self.moments = nn.Buffer(torch.zeros(width + 1, 2 * width + 1))

    @torch.no_grad()
    def observe(self, means: Tensor, states: Tensor) -> None:
        """Add (B, D) means and their target states to the statistics."""
        inputs = functional.pad(means, (0, 1), value=1.0)
        self.moments.mul_(_KEPT).addmm_(inputs.T, torch.cat([inputs, states], dim=1))

    def solve(self) -> tuple[Tensor, Tensor]:
        """The (D, D) weight and (D,) bias. With few pairs it stays near a multiple of identity."""
        width, moments = len(self.moments) - 1, self.moments.cpu().double()
        count = moments[width, width]
        if not count:
            return torch.eye(width).to(self.moments), self.moments.new_zeros(width)
        averages = moments[width] / count
        covariances = moments[:width] / count - averages[:width, None] * averages
        own, cross = covariances[:, :width], covariances[:, width + 1 :]
        variance = own.trace().clamp_min(1e-6)
        ridge = torch.eye(width).double() * variance / count
        weight = torch.linalg.solve(own + ridge, cross + ridge * cross.trace() / variance)
        bias = averages[width + 1 :] - averages[:width] @ weight
        return weight.to(self.moments), bias.to(self.moments)
