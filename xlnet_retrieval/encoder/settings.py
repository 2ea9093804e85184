"""How a model is walked and pooled. Every setting here changes the vectors."""

from dataclasses import dataclass

from xlnet_retrieval.errors import ConfigError, require_integer

# Attention takes memory by the square of these lengths.
LONGEST = 2048


def untuned_layer(layers: int) -> int:
    """A pretrained model's last layers serve prediction; about 5 of 12 serves similarity best."""
    return max(1, round(layers * 5 / 12))


@dataclass(frozen=True, kw_only=True)
class WalkSettings:
    layer: int  # whose output is pooled; 0 is the embeddings
    segment_length: int = 128  # text tokens, not counting <sep> and <cls>
    memory_length: int = 128  # 0 turns memory off
    passage_length: int = 64  # tokens; a passage ends sooner at a sentence end
    text_segment: int = 0  # the segment id of text. Memory has 0 and <cls> has 2.

    def __post_init__(self) -> None:
        for name, least in (
            ("layer", 0),
            ("segment_length", 1),
            ("memory_length", 0),
            ("passage_length", 4),
            ("text_segment", 0),
        ):
            require_integer(name, getattr(self, name), least)
            object.__setattr__(self, name, int(getattr(self, name)))
        for name in ("segment_length", "memory_length"):
            if getattr(self, name) > LONGEST:
                raise ConfigError(
                    f"{name} is {getattr(self, name)}; use at most {LONGEST}. "
                    "A text of any length is read whole, whatever this is."
                )
