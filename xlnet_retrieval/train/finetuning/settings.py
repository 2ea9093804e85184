"""The settings of `finetune`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import ConfigError, require_choice
from xlnet_retrieval.train.loop.settings import LoopSettings, merged_values, setting

_LORA_RATE, _CLOZE_LORA_RATE = 5e-4, 1.5e-3
_STEPS = 500
# Without judgments, a retriever needs few steps: this many passes over the corpus, within bounds.
_PASSES, _FEWEST_STEPS = 1.5, 50
# Over the width squared: 1e-3 at width 128, and the paper's 3e-5 at 768.
_FULL_RATE, _HIGHEST_RATE = 16.0, 2e-3


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(LoopSettings):
    """What is trained, how fast, and on what batches."""

    steps: int = setting(0, "optimiser updates; 0: 500, or fewer for a retriever without judgments")
    adam_beta2: float = setting(0.98, "AdamW's second moment; the first is 0.9")
    evaluate_every: int = setting(100, "steps between held-out losses", least=1, free=True)
    checkpoint_every: int = setting(100, "steps between checkpoints", least=1, free=True)

    weights: str = setting("auto", "lora or full; auto: lora if the model is a retriever already")
    rank: int = setting(16, "the rank of LoRA's factors", least=1)
    int8: bool = setting(False, "run LoRA's frozen weights in int8 on a CPU", free=True)
    learning_rate: float = setting(0.0, "for the top layer; 0: chosen by `weights` and the width")
    layer_decay: float = setting(0.9, "each layer's rate over that of the one above")
    relative_rate: float = setting(10.0, "the relative biases' rate over their layer's")
    word_rate: float = setting(0.01, "under LoRA without judgments, the word vectors' rate")
    anchor: float = setting(2.0, "the weight of the penalty for leaving a retriever's vectors")

    batch_size: int = setting(16, "windows of text for each process", least=2)
    window_passages: int = setting(3, "passages in a window", least=1)
    window_queries: int = setting(4, "the most queries for one window", least=1)
    hard_negatives: int = setting(1, "hard negative windows for each judged window")
    own_share: float = setting(0.25, "with judgments, the share of windows with cropped queries")
    hidden_share: float = setting(0.0, "chance to drop query words that memory can supply")
    scale: float = setting(20.0, "the softmax's inverse temperature", least=1)
    memory: bool = setting(True, "false: train and run without memory")
    layer: int = setting(0, "the layer to pool; those above it are dropped; 0: the model's own")

    cloze: bool = setting(True, "without judgments, take queries out of the text", formerly=False)
    topics: float = setting(4.0, "the weight of distillation from the corpus's topics")
    held_out_queries: int = setting(200, "the most queries to test on; 0: none", formerly=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("weights", self.weights, ("auto", "lora", "full"))
        self.require_below_one("own_share")
        if self.hidden_share > 1:
            raise ConfigError(f"hidden_share is {self.hidden_share}; use a number from 0 to 1")
        if not 0 < self.layer_decay <= 1:
            raise ConfigError(f"layer_decay is {self.layer_decay}; use a number above 0, up to 1")

    def for_model(self, *, tuned: bool, width: int, windows: int = 0) -> Self:
        """Resolve the automatic settings for a model. `tuned` is whether it is a retriever.

        `windows` is the size of the corpus, if queries are taken out of it.
        """
        weights = self.weights if self.weights != "auto" else "lora" if tuned else "full"
        usual_rate, steps = min(_FULL_RATE / width**2, _HIGHEST_RATE), _STEPS
        if weights == "lora":
            usual_rate = _CLOZE_LORA_RATE if windows else _LORA_RATE
        if tuned and windows:
            steps = min(max(round(_PASSES * windows / self.batch_size), _FEWEST_STEPS), _STEPS)
        return replace(
            self,
            steps=self.steps or steps,
            weights=weights,
            learning_rate=self.learning_rate or usual_rate,
            anchor=self.anchor if tuned else 0.0,
        )


def chosen_settings(config: StrPath | None, overrides: Mapping[str, Any]) -> FinetuneSettings:
    """Merge the defaults, the file over them, and the overrides over both."""
    return FinetuneSettings(**merged_values(FinetuneSettings, [config], overrides))
