"""What a donor declares about its use: its pooling, prefixes and dense layers.

They are read from the files that sentence-transformers writes. D model width, E output width.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.encoder.head import Output
from xlnet_retrieval.errors import ModelError, require_choice, require_extra
from xlnet_retrieval.model import hub
from xlnet_retrieval.model.checkpoint import read_weights
from xlnet_retrieval.model.donor import FAMILIES
from xlnet_retrieval.model.files import read_json, reading
from xlnet_retrieval.model.folder import CONFIG, PICKLED_WEIGHTS, WEIGHTS
from xlnet_retrieval.model.tokenizer import JsonTokenizer, Tokenizer
from xlnet_retrieval.train.transplant.settings import POOLINGS

_MODULES = "modules.json"
_PROMPTS = "config_sentence_transformers.json"
_INPUT = "sentence_bert_config.json"
_TOKENIZER = "tokenizer_config.json"
_VOCABULARIES = (JsonTokenizer.FILE, "vocab.txt")
# The older form of a pooling's settings, which has a flag for each mode.
_MODE_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
# These models need prefixes, and say so only in their model cards.
_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


@dataclass(frozen=True, kw_only=True)
class Embedder:
    """A donor's files, and how it makes one vector of a text."""

    name: str
    folder: Path  # holds the transformer
    tokenizer: Tokenizer
    longest: int  # the most tokens that it reads, with [CLS] and [SEP]
    pooling: str
    pools_prefix: bool  # whether [CLS] and the prefix count in the mean
    query_prefix: str
    document_prefix: str
    dense: Output | None

    def usage(self) -> dict[str, Any]:
        """The choices that a user may override."""
        return {n: getattr(self, n) for n in ("pooling", "query_prefix", "document_prefix")}


def read_embedder(
    name_or_dir: str | os.PathLike[str],
    revision: str | None = None,
    *,
    pooling: str | None = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
) -> Embedder:
    """Read a donor from a folder or the hub. What is left as None is as the donor declares it."""
    require_extra("transplant", "A transplant", "transformers")
    if pooling is not None:
        require_choice("pooling", pooling, POOLINGS)
    name, root = os.fspath(name_or_dir), Path(name_or_dir).expanduser()
    if not name.strip() or not root.is_dir():
        if not (isinstance(name_or_dir, str) and hub.is_hub_name(name)):
            raise ModelError(
                f"{name}: no such donor. Give a model's folder, or a hub name such as "
                "intfloat/e5-small-v2."
            )
        root = _downloaded(name, revision)
    modules = _modules(root)
    folder = root / modules[0][1]
    config, limits = _bert_shaped(name, folder), _optional(folder / _INPUT)
    kinds = [kind for kind, _ in modules]
    dense = [root / path for kind, path in modules if kind == "Dense"]
    if kinds != ["Transformer", "Pooling", *["Dense"] * len(dense)][: len(kinds)]:
        raise ModelError(
            f"{name} is made of {', '.join(kinds)}. A transplant takes a Transformer, "
            "a Pooling, and then only Dense layers and a last Normalize."
        )
    pool = read_json(root / modules[1][1] / CONFIG) if len(modules) > 1 else {}
    declared = _prefixes(name, _optional(root / _PROMPTS))
    with reading(folder):
        lengths = (
            limits.get("max_seq_length") or _optional(folder / _TOKENIZER).get("model_max_length"),
            config["max_position_embeddings"] - FAMILIES[config["model_type"]].first_position,
        )
        return Embedder(
            name=name,
            folder=folder,
            tokenizer=_tokenizer(folder, bool(limits.get("do_lower_case"))),
            longest=int(min(filter(None, lengths))),
            pooling=pooling or _pooling(name, pool),
            pools_prefix=pool.get("include_prompt", True),
            query_prefix=declared[0] if query_prefix is None else query_prefix,
            document_prefix=declared[1] if document_prefix is None else document_prefix,
            dense=_folded(dense),
        )


def _downloaded(name: str, revision: str | None) -> Path:
    """Fetch what a transplant reads. The weights come last, once the shape is known to suit."""
    optional = (_MODULES, _PROMPTS, _INPUT, _TOKENIZER)
    root = hub.fetch(name, revision, [CONFIG], optional)
    _bert_shaped(name, root)
    needed: list[str | tuple[str, ...]] = [(WEIGHTS, PICKLED_WEIGHTS), _VOCABULARIES]
    for kind, path in _modules(root):
        if kind in ("Pooling", "Dense"):
            needed.append(f"{path}/{CONFIG}")
        if kind == "Dense":
            needed.append((f"{path}/{WEIGHTS}", f"{path}/{PICKLED_WEIGHTS}"))
    return hub.fetch(name, root.name, needed)


def _bert_shaped(name: str, folder: Path) -> dict[str, Any]:
    """Read the donor's config, and refuse a kind of model that cannot be converted."""
    config = read_json(folder / CONFIG)
    if (kind := config.get("model_type")) not in FAMILIES:
        remedy = " It needs no transplant: give it as --model." if kind == "xlnet" else ""
        raise ModelError(
            f"{name} is a model of type {kind}. A transplant takes {', '.join(FAMILIES)}.{remedy}"
        )
    return config


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _modules(root: Path) -> list[tuple[str, str]]:
    """List each module's kind and folder, except a last Normalize, which we always apply."""
    if not (root / _MODULES).exists():
        return [("Transformer", "")]
    with reading(root / _MODULES):
        listed = json.loads((root / _MODULES).read_bytes())
        modules = [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
        return modules[:-1] if modules[-1][0] == "Normalize" and modules[:-1] else modules


def _pooling(name: str, settings: dict[str, Any]) -> str:
    flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    modes = settings.get("pooling_mode") or [_MODE_FLAGS.get(f, f) for f in flags] or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in POOLINGS:
        raise ModelError(
            f"{name} pools by {mode}, which a transplant cannot copy. "
            f"To use its weights with another pooling, give --pooling {' or '.join(POOLINGS)}."
        )
    return mode


def _prefixes(name: str, settings: dict[str, Any]) -> list[str]:
    """Find the donor's prefixes for a query and for a document."""
    known = {"query": "query: ", "passage": "passage: "} if _E5.fullmatch(name) else {}
    prompts = known | {key: text for key, text in (settings.get("prompts") or {}).items() if text}
    usual = settings.get("default_prompt_name")
    return [
        next(filter(None, map(prompts.get, (*names, usual))), "")
        for names in (("query",), ("document", "passage", "corpus"))
    ]


def _tokenizer(folder: Path, lower_case: bool) -> Tokenizer:
    if (path := folder / JsonTokenizer.FILE).is_file():
        content = path.read_bytes()
    elif (folder / "vocab.txt").is_file():
        from transformers import AutoTokenizer

        converted = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        content = converted.backend_tokenizer.to_str().encode()
    else:
        raise ModelError(
            f"{folder} has no tokenizer: neither {' nor '.join(_VOCABULARIES)} is there"
        )
    if lower_case:
        description = json.loads(content)
        steps = [{"type": "Lowercase"}, *filter(None, [description["normalizer"]])]
        normalizer = {"type": "Sequence", "normalizers": steps}
        content = json.dumps(description | {"normalizer": normalizer}).encode()
    return JsonTokenizer(content)


def _folded(folders: list[Path]) -> Output | None:
    """Multiply the dense layers in `folders` into one. Only the last may have a tanh."""
    output = None
    for folder in folders:
        settings, tensors = read_json(folder / CONFIG), read_weights(folder)
        activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
        allowed = ("Identity", "Tanh") if folder == folders[-1] else ("Identity",)
        if activation not in allowed or settings.get("use_residual"):
            raise ModelError(
                f"{folder} is a dense layer with "
                f"{'a residual' if activation in allowed else activation}. "
                "A transplant takes linear ones, and Tanh after the last."
            )
        weight = tensors["linear.weight"].float().numpy().T  # (D, E)
        bias = tensors["linear.bias"].float().numpy() if "linear.bias" in tensors else 0 * weight[0]
        if output:
            weight, bias = output.weight @ weight, output.bias @ weight + bias
        output = Output(np.ascontiguousarray(weight), bias, np.array(activation == "Tanh"))
    return output
