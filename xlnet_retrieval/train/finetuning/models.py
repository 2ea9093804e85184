"""The model that fine-tuning starts from, and the one that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.encoder.head import calibration_texts
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.export import write_model_folder
from xlnet_retrieval.train.finetuning.objective import ContrastiveLoss
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.walk import TrainableWalk


def with_walk_settings(source: Bundle, settings: FinetuneSettings) -> Bundle:
    """Apply the settings' layer and memory to `source`, and give it a head if it has none."""
    layer, layers = settings.layer or source.walk.layer, source.model.config.n_layer
    if not 1 <= layer <= layers:
        raise ConfigError(f"layer is {layer}; {source.name} can be tuned at layers 1 to {layers}")
    source = source.rewalked(layer=layer, memory_length=None if settings.memory else 0)
    return source if source.head else with_fitted_head(source, calibration_texts())


def starting_model(source: Bundle) -> XLNet:
    """Cut the model at the pooled layer, and fold the head's standardising into its last norm.

    Training then starts from the very vectors that the encoder gave.
    """
    assert source.head is not None
    head, weights = source.head, dict(source.model.state_dict())
    norm = f"layer.{source.walk.layer - 1}.ff.layer_norm"
    weights[f"{norm}.weight"] = weights[f"{norm}.weight"] / torch.tensor(head.deviation)
    weights[f"{norm}.bias"] = torch.tensor(head.standardise(weights[f"{norm}.bias"].numpy()))
    config = replace(source.model.config, n_layer=source.walk.layer)
    return assemble(config, weights, Path(source.name))


def contrastive_loss(
    source: Bundle, settings: FinetuneSettings, words: np.ndarray | None = None
) -> ContrastiveLoss:
    """Build the module to train, with seeded starting changes.

    Given all the token ids that it will read as `words`, LoRA trains their vectors too.
    """
    assert source.head is not None
    torch.manual_seed(settings.seed)
    ending = (source.tokenizer.sep_id, source.tokenizer.cls_id)
    walk = TrainableWalk(starting_model(source), source.walk, ending, settings.int8)
    prefix = source.tokenizer.encode(source.walk.query_prefix).ids
    if words is not None:  # the special tokens come first, to keep their ids
        words = np.unique(np.concatenate([np.arange(max(ending) + 1), prefix, words]))
    return ContrastiveLoss(walk, settings, prefix=prefix, output=source.head.output, words=words)


@torch.no_grad()
def export(output: Path, source: Bundle, weights: dict[str, Tensor], sample: Sequence[str]) -> None:
    """Write the tuned model. A ranker carries over, since its features keep their meaning."""
    config = replace(source.model.config, n_layer=source.walk.layer)
    model = assemble(config, {name: weight.cpu() for name, weight in weights.items()}, output)
    write_model_folder(output, replace(source, weights=Weights.of(model), tuned=True), sample)
