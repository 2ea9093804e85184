"""The settings of a transplant."""

from dataclasses import dataclass

from xlnet_retrieval.errors import require_integer

POOLINGS = ("mean", "cls")


@dataclass(frozen=True, kw_only=True)
class TransplantConfig:
    """The length of the fit, and a learning rate for each kind of change."""

    steps: int = 1200
    batch_tokens: int = 640
    rank: int = 16
    position_rate: float = 0.06
    relative_rate: float = 0.02
    other_rate: float = 0.001
    seed: int = 0

    def __post_init__(self) -> None:
        require_integer("steps", self.steps, 1)
