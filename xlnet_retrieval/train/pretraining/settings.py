"""The settings of pretraining, and how presets, files and overrides combine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import ConfigError, require_choice
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.train.loop.settings import LoopSettings, merged_values, setting

PRESETS = ("tiny", "small", "base", "large")
# A model that is continued brings these with it.
SHAPE = ("vocab_size", "d_model", "n_layer", "n_head", "d_inner", "clamp_len", "initializer_range")
FROM_SCRATCH_ONLY = (*SHAPE, "tokenizer_sample", "local_start")
# A, B, two <sep> and <cls>, with some room for words.
_SHORTEST_PAIR = 8


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(LoopSettings):
    """The model's shape, the data and the objective. The defaults are XLNet-Large's."""

    learning_rate: float = setting(4e-4, "at its peak")
    batch_size: int = setting(8192, "rows a step, over all processes", least=1)
    micro_batch: int = setting(4, "rows that a process runs at a time", least=1, free=True)
    recompute: bool = setting(False, "activation checkpointing: slower, less memory", free=True)

    vocab_size: int = setting(32000, "pieces of the tokenizer", least=32)
    tokenizer_sample: int = setting(200_000_000, "characters it is trained on", least=1000)
    d_model: int = setting(1024, "the model's width", least=2)
    n_layer: int = setting(24, "layers", least=1)
    n_head: int = setting(16, "attention heads", least=1)
    d_inner: int = setting(4096, "the feed-forward width", least=1)
    clamp_len: int = setting(-1, "distances beyond it look alike; -1: no limit", least=-1)
    initializer_range: float = setting(0.02, "the deviation of the first weights")
    local_start: bool = setting(False, "heads start out looking at a token's neighbours")
    dropout: float = setting(0.1, "on states and attention")

    sequence_length: int = setting(512, "tokens a row", least=2 * _SHORTEST_PAIR)
    reuse_length: int = setting(256, "its first part, by which a row advances", least=2)
    memory_length: int = setting(384, "earlier tokens remembered; 0: no memory")
    permutation_size: int = setting(0, "tokens shuffled together; 0: a whole part")
    held_out_tokens: int = setting(65536, "never trained on; at most about 5% of the corpus")

    objective: str = setting("permutation", "or denoising, BERT's masked tokens")
    predict_one_in: int = setting(6, "the paper's K", least=2)
    spans: bool = setting(True, "predict runs of 1 to 5 whole words, not lone tokens")
    bidirectional: bool = setting(True, "half of the rows read the text backwards")
    next_sentence: bool = setting(False, "also predict whether B follows A")
    topics: float = setting(0.0, "the weight of the topic term, which serves search", formerly=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("objective", self.objective, ("permutation", "denoising"))
        self.model_config()
        first, second = self.reuse_length, self.sequence_length - self.reuse_length
        if second < _SHORTEST_PAIR:
            raise ConfigError(
                f"reuse_length is {first}; use at most {self.sequence_length - _SHORTEST_PAIR}, "
                f"so that sequence_length ({self.sequence_length}) leaves room for two segments"
            )
        if (size := self.permutation_size) and (first % size or second % size):
            raise ConfigError(
                f"permutation_size is {size}; use 0, or a divisor of both {first} and {second}"
            )
        if self.predict_one_in > self.sequence_length:
            raise ConfigError(
                f"predict_one_in is {self.predict_one_in}, which leaves nothing to predict; "
                f"use at most sequence_length ({self.sequence_length})"
            )
        if self.bidirectional and self.batch_size % 2:
            raise ConfigError(
                f"batch_size is {self.batch_size}; use an even one, or bidirectional = false"
            )

    @property
    def streams(self) -> int:
        """The number of places that a batch reads. A backward row shares its forward row's."""
        return self.batch_size // 2 if self.bidirectional else self.batch_size

    def model_config(self) -> XLNetConfig:
        shape = {name: getattr(self, name) for name in SHAPE}
        return XLNetConfig(**shape, dropout=self.dropout, mem_len=self.memory_length or None)


def chosen_values(
    preset: str | None, continuing: bool, config: StrPath | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge the preset, the file over it, and the overrides over both."""
    if preset is not None:
        require_choice("preset", preset, PRESETS)
        if continuing:
            raise ConfigError("give a preset or a model to continue, not both")
    name = "continue" if continuing else preset or PRESETS[0]
    defaults = Path(__file__).parent / "presets" / f"{name}.toml"
    return merged_values(PretrainSettings, [defaults, config], overrides)
