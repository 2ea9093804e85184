"""The model that pretraining starts from, new or continued, and the one that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xlnet_retrieval.encoder.backends.relations import RELATIVE_WEIGHTS, has_fixed_bias
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.model.folder import WalkSettings, untuned_layer
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.model.xlnet import XLNet, sinusoids
from xlnet_retrieval.train.export import write_model_folder
from xlnet_retrieval.train.pretraining.settings import SHAPE, PretrainSettings

# A key loses one nat of attention for each token that it lies from a head's place, up to this.
_STEEPEST_FALL = 6
# How a head's preference is shared between its query bias and its position keys.
_BIAS_SHARE = 1.5
# The share of a word vector's random values that is kept when its topic is added.
_NOISE_SHARE = 0.3


def with_shape_of(source: Bundle, values: dict[str, Any]) -> dict[str, Any]:
    """Add a continued model's shape to the settings, and refuse any that contradict it."""
    shape = {name: getattr(source.model.config, name) for name in SHAPE}
    for name, value in shape.items():
        if values.get(name, value) != value:
            raise ConfigError(
                f"{name} is {values[name]!r}, but {source.name} has {value}, and a model that is "
                "continued keeps its shape. Leave the setting out."
            )
    return values | shape


def require_fitting_precision(source: Bundle | None, precision: str) -> None:
    if source and precision == "fp16" and has_fixed_bias(source.weights.arrays):
        raise ConfigError(
            f"{source.name} overflows when it is continued in fp16; use precision bf16 or fp32",
            param="precision",
        )


def starting_model(
    source: Bundle | None,
    tokenizer: Tokenizer,
    settings: PretrainSettings,
    counts: np.ndarray,
    topics: torch.Tensor | None = None,
) -> XLNet:
    """Build a new model, or a copy of `source`. `counts` is how often each token occurs.

    A new model's word vectors start near their tokens' `topics`.
    """
    config = settings.model_config()
    if source is not None:
        config = replace(source.model.config, dropout=config.dropout, mem_len=config.mem_len)
    model = XLNet(config)
    with torch.no_grad():
        if source is not None:
            model.load_state_dict(source.model.state_dict())
        elif settings.local_start:
            _aim_heads(model, settings.sequence_length + settings.memory_length)
        if source is None and topics is not None:
            size = config.initializer_range * config.d_model**0.5
            words = model.word_embedding.weight.mul_(_NOISE_SHARE)
            words.add_(size * torch.nn.functional.normalize(topics))
        # A new model or a transplant has not learned these two, so give them a head start.
        if not model.lm_bias.any():
            model.lm_bias.copy_(torch.from_numpy(np.log((counts + 1) / (counts + 1).mean())))
        if not model.mask_emb.any() and tokenizer.mask_id is not None:
            model.mask_emb.copy_(model.word_embedding.weight[tokenizer.mask_id])
    if has_fixed_bias(model.state_dict()):  # its tiny weights would not survive one update
        for name, weight in model.named_parameters():
            weight.requires_grad_(not name.endswith(RELATIVE_WEIGHTS))
    return model


def _aim_heads(model: XLNet, reach: int) -> None:
    """Make the heads of each layer look 1, -1, 2, -2 and so on tokens back.

    A random model takes many steps to find a token's neighbours, and learns little until then.
    """
    config = model.config
    distances, heads = torch.arange(-reach, reach + 1), torch.arange(config.n_head)
    places = (heads // 2 + 1) * (-1) ** heads
    wanted = -(distances[:, None] - places).abs().clamp(max=_STEEPEST_FALL).float()  # (R, N)
    table = sinusoids(distances, config)  # (R, D)
    ridged = table.T @ table + torch.eye(config.d_model)
    fitted = torch.linalg.solve(ridged, table.T @ (wanted - wanted.mean(dim=0)))  # (D, N)
    for layer in model.layer:
        direction = torch.nn.functional.normalize(torch.randn(config.n_head, config.d_head))
        direction *= config.d_head**0.25  # scores are divided by the root of the head width
        layer.get_parameter("rel_attn.r_r_bias").add_(direction * _BIAS_SHARE)
        layer.get_parameter("rel_attn.r").add_(fitted[..., None] * direction / _BIAS_SHARE)


def trained_walk(source: Bundle | None, settings: PretrainSettings) -> WalkSettings:
    """Choose the segments, memory and layer with which the encoder will run the result."""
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


def export(
    output: Path, model: XLNet, tokenizer: Tokenizer, walk: WalkSettings, sample: Sequence[str]
) -> None:
    """Write the model folder. A continued model's name, head and ranker do not carry over.

    The head is fitted to `sample`, since the built-in calibration text is English.
    """
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    on_cpu = assemble(model.config, weights, output)
    bundle = Bundle(
        name="", weights=Weights.of(on_cpu), tokenizer=tokenizer, weights_digest="", walk=walk
    )
    write_model_folder(output, bundle, sample)
