"""The model that a run starts from: a new one, or one that is continued."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.settings import WalkSettings, untuned_layer
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.pretraining.settings import SHAPE, PretrainSettings


def with_shape_of(source: Bundle, values: dict[str, Any]) -> dict[str, Any]:
    shape = {name: getattr(source.model.config, name) for name in SHAPE}
    for name, value in shape.items():
        if values.get(name, value) != value:
            raise ConfigError(
                f"{name} is {values[name]!r}, but {source.name} has {value}, and a model that is "
                "continued keeps its shape. Leave the setting out."
            )
    return values | shape


def starting_model(
    source: Bundle | None, tokenizer: Tokenizer, settings: PretrainSettings, counts: np.ndarray
) -> XLNet:
    """`counts` is how often each token occurs."""
    config = settings.model_config()
    if source is not None:
        config = replace(source.model.config, dropout=config.dropout, mem_len=config.mem_len)
    model = XLNet(config)
    with torch.no_grad():
        if source is not None:
            model.load_state_dict(source.model.state_dict())
        # A new model or a transplant has not learned these two, so give them a head start.
        if not model.lm_bias.any():
            model.lm_bias.copy_(torch.from_numpy(np.log((counts + 1) / (counts + 1).mean())))
        if not model.mask_emb.any() and tokenizer.mask_id is not None:
            model.mask_emb.copy_(model.word_embedding.weight[tokenizer.mask_id])
    return model


def walk_after(source: Bundle | None, settings: PretrainSettings) -> WalkSettings:
    """How the encoder should walk the result."""
    layer = untuned_layer(settings.n_layer)
    if source is not None:
        # Predicting words takes over the last layers, whatever they were tuned for.
        return replace(source.walk, layer=layer) if source.tuned else source.walk
    usual = WalkSettings(layer=layer)
    # No farther than the distances it was trained on.
    return replace(
        usual,
        segment_length=min(usual.segment_length, settings.sequence_length - 2),
        memory_length=min(usual.memory_length, settings.memory_length),
    )
