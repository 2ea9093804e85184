"""The head, which turns token states into vectors and codes. T tokens, D width, C code bits."""

from dataclasses import dataclass
from importlib import resources
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.records import CODE_BITS

_SUBSPACE_ROUNDS = 12


@dataclass(frozen=True)
class Head:
    """Statistics that standardise token states, and a projection that gives their codes."""

    mean: Tensor  # (D,) taken from each state
    deviation: Tensor  # (D,) which then divides it
    code_mean: Tensor  # (D,) of the unit token vectors
    projection: Tensor  # (D, C)

    def standardise(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.deviation

    def project(self, vectors: Tensor) -> Tensor:
        """Project (T, D) standardised states to (T, C) values, whose signs are the token codes."""
        return (functional.normalize(vectors, dim=-1) - self.code_mean) @ self.projection

    def codes(self, vectors: Tensor) -> np.ndarray:
        """The token codes of (T, D) standardised states, as (T, C / 8) bytes."""
        return np.packbits(self.project(vectors).numpy() > 0, axis=1)

    @classmethod
    def fit(cls, states: Tensor, *, standardise: bool) -> Self:
        """Fit to a (T, D) sample. Models tuned for retrieval need no standardising.

        The projection is a random rotation of the strongest directions. Subspace iteration finds
        them, since unlike eigenvectors it does not jump when rounding differs between machines.
        """
        states = states.double()
        mean, deviation = states.mean(dim=0), states.std(dim=0).clamp_min(1e-6)
        if not standardise:
            mean, deviation = torch.zeros_like(mean), torch.ones_like(mean)
        units = functional.normalize((states - mean) / deviation, dim=-1)
        covariance = units.T.cov()
        covariance += torch.eye(len(mean)) * (1e-2 * covariance.diag().mean() + 1e-12)
        # RandomState, since numpy promises never to change its numbers.
        projection = torch.from_numpy(np.random.RandomState(0).randn(len(mean), CODE_BITS))
        for _ in range(_SUBSPACE_ROUNDS):
            left, _, right = torch.linalg.svd(covariance @ projection, full_matrices=False)
            projection = left @ right
        return cls(mean.float(), deviation.float(), units.mean(dim=0).float(), projection.float())


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Round vectors to int8. Each fills the range and keeps no scale: only direction counts."""
    peaks = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.rint(vectors * (127 / np.maximum(peaks, 1e-30))).astype(np.int8)


def calibration_texts() -> list[str]:
    """The fixed sample for models that bring no head. A change here changes their vectors."""
    text = resources.files(__package__).joinpath("calibration.txt").read_text(encoding="utf-8")
    paragraphs = text.split("\n\n")
    # Short and long texts both: most of a long document is read with memory.
    return ["\n\n".join(paragraphs[at : at + 3]) for at in range(0, len(paragraphs), 3)]
