"""Converting a BERT-shaped donor into an XLNet, and adding the fitted changes to it.

docs/transplant.md gives the reason for each step. D model width, N heads, H head width.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.errors import require_choice
from xlnet_retrieval.model.checkpoint import assemble, read_weights
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.files import read_json, reading
from xlnet_retrieval.model.folder import CONFIG
from xlnet_retrieval.model.tokenizer import Tokenizer, load_tokenizer
from xlnet_retrieval.model.xlnet import XLNet

CLAMP_LENGTH = 64
_AVERAGED_POSITIONS = slice(1, 128)
_COPIED = {
    "rel_attn.layer_norm": "attention.output.LayerNorm",
    "ff.layer_1": "intermediate.dense",
    "ff.layer_2": "output.dense",
    "ff.layer_norm": "output.LayerNorm",
}


@dataclass(frozen=True)
class Family:
    """How a kind of donor differs from BERT."""

    first_position: int = 0  # the row of the position table that [CLS] gets
    weight_names: dict[str, str] = field(default_factory=dict)  # parts of its names, and BERT's
    setting_names: dict[str, str] = field(default_factory=dict)


FAMILIES = {
    "bert": Family(),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), Family(first_position=2)),
    # Its relative position biases are dropped, and the fit learns them again.
    "mpnet": Family(
        first_position=2,
        weight_names={
            "attn.q": "self.query",
            "attn.k": "self.key",
            "attn.v": "self.value",
            "attn.o": "output.dense",
            "attention.LayerNorm": "attention.output.LayerNorm",
        },
    ),
    "distilbert": Family(
        weight_names={
            "transformer.layer": "encoder.layer",
            "q_lin": "self.query",
            "k_lin": "self.key",
            "v_lin": "self.value",
            "out_lin": "output.dense",
            "sa_layer_norm": "attention.output.LayerNorm",
            "ffn.lin1": "intermediate.dense",
            "ffn.lin2": "output.dense",
            "output_layer_norm": "output.LayerNorm",
        },
        setting_names={
            "dim": "hidden_size",
            "n_layers": "num_hidden_layers",
            "n_heads": "num_attention_heads",
            "hidden_dim": "intermediate_size",
            "activation": "hidden_act",
        },
    ),
}
# Prefixes of the weights' names in a model that was saved for a task, such as classification.
_BASE_MODEL = re.compile(r"^(bert|roberta|mpnet|distilbert)\.")
# As the first BERTs were saved.
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


@dataclass(frozen=True)
class Converted:
    """A donor's weights in an XLNet that knows nothing of word order yet."""

    model: XLNet
    tokenizer: Tokenizer
    lost_biases: list[Tensor]  # (D,) a layer: what the donor's value and output biases added


def convert(folder: Path, tokenizer: Tokenizer | None = None) -> Converted:
    """Copy the weights of the BERT in `folder` (the donor) into an XLNet of the same shape."""
    settings, tokenizer = read_json(folder / CONFIG), tokenizer or load_tokenizer(folder)
    with reading(folder / CONFIG):
        require_choice("model_type", settings.get("model_type"), tuple(FAMILIES))
        family = FAMILIES[settings["model_type"]]
        settings = {family.setting_names.get(key, key): value for key, value in settings.items()}
        config = XLNetConfig(
            vocab_size=settings["vocab_size"],
            d_model=settings["hidden_size"],
            n_layer=settings["num_hidden_layers"],
            n_head=settings["num_attention_heads"],
            d_inner=settings["intermediate_size"],
            ff_activation=settings["hidden_act"],
            layer_norm_eps=settings.get("layer_norm_eps", 1e-12),
            clamp_len=CLAMP_LENGTH,
            mem_len=CLAMP_LENGTH,
            pad_token_id=settings.get("pad_token_id", 0),
            bos_token_id=None,
            eos_token_id=None,
        )
    donor = {_in_bert(name, family): t.float() for name, t in read_weights(folder).items()}
    lost_biases = []
    with reading(folder):
        weights = {
            "word_embedding.weight": _word_table(donor, tokenizer.cls_id, config, family),
            "mask_emb": torch.zeros(1, 1, config.d_model),
            "lm_bias": torch.zeros(config.vocab_size),
        }
        for depth in range(config.n_layer):
            prefix = f"encoder.layer.{depth}."
            layer = {n.removeprefix(prefix): t for n, t in donor.items() if n.startswith(prefix)}
            weights |= {f"layer.{depth}.{n}": t for n, t in _layer(layer, config).items()}
            lost_biases.append(
                layer["attention.output.dense.weight"] @ layer["attention.self.value.bias"]
                + layer["attention.output.dense.bias"]
            )
    return Converted(assemble(config, weights, folder), tokenizer, lost_biases)


def _in_bert(name: str, family: Family) -> str:
    """The name that BERT has for a donor's weight."""
    for theirs, berts in (family.weight_names | _OLD_NAMES).items():
        name = name.replace(theirs, berts)
    return _BASE_MODEL.sub("", name)


def _word_table(
    donor: dict[str, Tensor], cls_id: int, config: XLNetConfig, family: Family
) -> Tensor:
    positions = donor["embeddings.position_embeddings.weight"][family.first_position :]
    words = donor["embeddings.word_embeddings.weight"]
    if (types := donor.get("embeddings.token_type_embeddings.weight")) is not None:
        words = words + types[0]
    placed = words + positions[_AVERAGED_POSITIONS].mean(dim=0)
    placed[cls_id] = words[cls_id] + positions[0]
    gain, bias = donor["embeddings.LayerNorm.weight"], donor["embeddings.LayerNorm.bias"]
    return functional.layer_norm(placed, (config.d_model,), gain, bias, config.layer_norm_eps)


def _layer(donor: dict[str, Tensor], config: XLNetConfig) -> dict[str, Tensor]:
    heads = (config.n_head, config.d_head)
    query_bias = donor["attention.self.query.bias"].view(heads)
    attention = {
        "q": donor["attention.self.query.weight"].T.reshape(-1, *heads),
        "k": donor["attention.self.key.weight"].T.reshape(-1, *heads),
        "v": donor["attention.self.value.weight"].T.reshape(-1, *heads),
        "o": donor["attention.output.dense.weight"].reshape(-1, *heads),
        "r": torch.zeros(config.d_model, *heads),
        "r_w_bias": query_bias,
        "r_r_bias": query_bias,
        "r_s_bias": query_bias,
        "seg_embed": torch.zeros(2, *heads),
    }
    weights = {f"rel_attn.{name}": tensor.clone() for name, tensor in attention.items()}
    for ours, theirs in _COPIED.items():
        for kind in ("weight", "bias"):
            weights[f"{ours}.{kind}"] = donor[f"{theirs}.{kind}"]
    return {name: tensor.contiguous() for name, tensor in weights.items()}


def with_changes(weights: dict[str, Tensor], changes: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace each weight by its `NAME:value`, then add its other changes.

    Those are `NAME:shift`, and the product of `NAME:left` and `NAME:right`. A value that is a
    single number fills the weight.
    """
    changed = dict(weights)
    for name, weight in weights.items():
        if (value := changes.get(f"{name}:value")) is not None:
            changed[name] = value if value.dim() else value.expand_as(weight).contiguous()
    for key, change in changes.items():
        name, kind = key.split(":")
        if kind == "left":
            product = change @ changes[f"{name}:right"]
            changed[name] = changed[name] + product.view_as(changed[name])
        elif kind == "shift":
            changed[name] = changed[name] + change
    return changed


def with_layers(weights: dict[str, Tensor], kept: Sequence[int]) -> dict[str, Tensor]:
    """Keep the layers numbered `kept`, in that order, and number them anew from 0."""
    result = {name: weight for name, weight in weights.items() if not name.startswith("layer.")}
    for new, old in enumerate(kept):
        for name, weight in weights.items():
            if name.startswith(prefix := f"layer.{old}."):
                result[f"layer.{new}.{name.removeprefix(prefix)}"] = weight
    return result


def fitting_config(config: XLNetConfig, weights: dict[str, Tensor]) -> XLNetConfig:
    """Give `config` the depth and the feed-forward width that `weights` have."""
    widths = [len(weight) for name, weight in weights.items() if name.endswith("layer_1.bias")]
    return replace(config, n_layer=len(widths), d_inner=widths[0])
