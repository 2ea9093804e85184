"""A ranker's weights as they are stored. They go by name, so later features break nothing."""

import math
from dataclasses import dataclass
from typing import Any, Self

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RankerWeights:
    """Each feature's weight for short queries and for long ones. Others lie between."""

    features: dict[str, tuple[float, float]]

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
