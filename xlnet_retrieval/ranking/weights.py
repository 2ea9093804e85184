"""A ranker's weights as they are stored. They go by name, so later features break nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

FORMAT_VERSION = 1
PLAIN_PREFIX = "exact_kernel_"


@dataclass(frozen=True)
class RankerWeights:
    """Each feature's weight for short queries and for long ones. Others lie between."""

    features: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, names: Sequence[str], matrix: np.ndarray) -> Self:
        """The inverse of `matrix`."""
        pairs = matrix.astype(float).round(5).tolist()
        return cls({name: (short, long) for name, (short, long) in zip(names, pairs, strict=True)})

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """(features, 2). A feature that this ranker does not know weighs nothing."""
        return np.array([self.features.get(name, (0.0, 0.0)) for name in names])

    @property
    def is_plain(self) -> bool:
        """Whether it is the paper's K-NRM, which scores exact token vectors."""
        return any(name.startswith(PLAIN_PREFIX) for name in self.features)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "features": self.features}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        if values["format_version"] > FORMAT_VERSION:
            raise ValueError("its ranker is from a newer xlnet-retrieval; upgrade to read it")
        features = {name: (float(a), float(b)) for name, (a, b) in values["features"].items()}
        if not all(math.isfinite(weight) for pair in features.values() for weight in pair):
            raise ValueError("its ranker has a weight that is not finite")
        return cls(features)
