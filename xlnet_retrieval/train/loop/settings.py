"""The settings that every kind of training has."""

import math
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from xlnet_retrieval.errors import ConfigError

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


def setting(default: Any, about: str, *, least: float = 0, free: bool = False) -> Any:
    """A field with its line of help. A `free` one may change when a run resumes."""
    return field(default=default, metadata={"about": about, "least": least, "free": free})


def checked(spec: Field, value: Any, place: str = "") -> Any:
    """`value` as the setting's own type, so numpy's numbers pass too."""
    kind: type = type(spec.default)
    least = spec.metadata["least"]
    family = {int: Integral, float: Real}.get(kind)
    if family is None:
        if isinstance(value, kind):
            return value
    elif isinstance(value, family) and not isinstance(value, bool) and least <= value < math.inf:
        return kind(value)
    bound = f" of {least} or more" if family else ""
    raise ConfigError(f"{place}{spec.name} is {value!r}; use {_KINDS[kind]}{bound}")


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    steps: int = setting(500_000, "optimiser updates", least=1)
    seed: int = setting(0, "decides the first weights, the batches and dropout")
    warmup_share: float = setting(0.08, "of the steps; the rate then falls in a line to 0")
    weight_decay: float = setting(0.01, "AdamW's; not on norms or biases")
    adam_beta2: float = setting(0.999, "AdamW's second moment; the first is 0.9")
    adam_epsilon: float = setting(1e-6, "AdamW's epsilon")
    clip: float = setting(1.0, "the largest gradient norm; 0: no limit")
    evaluate_every: int = setting(1000, "steps between held-out losses", least=1, free=True)
    checkpoint_every: int = setting(1000, "steps between checkpoints", least=1, free=True)

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, checked(spec, getattr(self, spec.name)))
        self.require_below_one("warmup_share", "adam_beta2")
        if self.seed >= 2**64:  # torch's limit
            raise ConfigError(f"seed is {self.seed}; use an integer below 2^64")

    def require_below_one(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) >= 1:
                raise ConfigError(f"{name} is {getattr(self, name)}; use a number below 1")

    def binding(self) -> dict[str, Any]:
        """The settings that a resumed run must share with its checkpoint."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata["free"]}

    def rate_share(self, step: int) -> float:
        """The share of the peak learning rate at a step, counted from 0."""
        warmup = int(self.steps * self.warmup_share) + 1
        return min((step + 1) / warmup, (self.steps - step) / max(self.steps - warmup, 1))
