"""A model as we find and save it: an XLNet folder, with our own two files beside the rest.

`retrieval.json` holds the walk settings and the ranker, `retrieval.safetensors` the head.
"""

import os
import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from xlnet_retrieval.encoder.head import Head
from xlnet_retrieval.encoder.settings import WalkSettings, untuned_layer
from xlnet_retrieval.errors import ModelError, StorageError
from xlnet_retrieval.files import is_vacant, staged_folder
from xlnet_retrieval.model import builtin, checkpoint, hub
from xlnet_retrieval.model.folder import digest, file_digest, read_json, reading, write_json
from xlnet_retrieval.model.tokenizer import (
    JsonTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    load_tokenizer,
)
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.records import CODE_BITS, RankerWeights

FORMAT_VERSION = 1
PROFILE = "retrieval.json"
HEAD = "retrieval.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True, kw_only=True)
class Bundle:
    name: str
    model: XLNet
    tokenizer: Tokenizer
    weights_digest: str  # of the files that the weights first came from
    walk: WalkSettings
    head: Head | None = None  # None until it is fitted to the calibration text
    head_digest: str = ""
    tuned: bool = False  # whether the model was trained for retrieval
    ranker: RankerWeights | None = None

    @property
    def identity(self) -> str:
        """Which model this is, however it is walked."""
        config = self.model.config
        behaviour = (config.ff_activation, config.layer_norm_eps, max(config.clamp_len, 0))
        return digest(self.weights_digest, self.tokenizer.fingerprint, behaviour)

    @property
    def fingerprint(self) -> str:
        """Equal fingerprints give vectors and codes that can be compared."""
        walk = self.walk
        lengths = (walk.segment_length, walk.memory_length, walk.passage_length)
        return digest(self.identity, walk.layer, lengths, walk.text_segment, self.head_digest)

    def rewalked(self, **settings: int | None) -> "Bundle":
        """With the settings that are not None. A head and a ranker hold for their layer only."""
        walk = replace(self.walk, **{n: v for n, v in settings.items() if v is not None})
        if walk.layer == self.walk.layer:
            return replace(self, walk=walk)
        return replace(self, walk=walk, head=None, head_digest="", tuned=False, ranker=None)


def load_bundle(name_or_dir: str | os.PathLike[str]) -> Bundle:
    """By a built-in name, else from a folder, else by a hub name."""
    name = os.fspath(name_or_dir)
    if isinstance(name_or_dir, str) and name in builtin.NAMES:
        return load_transplant(builtin.folder_of(name), name)
    if not name.strip():
        raise ModelError("the model's name is empty; leave it out to use the default")
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    elif isinstance(name_or_dir, str) and _HUB_NAME.fullmatch(name) and not folder.parent.exists():
        folder = hub.fetch(name)
    else:
        raise ModelError(
            f"{name}: no such model folder. Give an XLNet folder, a hub name such as "
            f"xlnet/xlnet-base-cased, or {' or '.join(builtin.NAMES)}."
        )
    model, tokenizer = checkpoint.load_model(folder), load_tokenizer(folder)
    weights = digest(*map(file_digest, checkpoint.weight_files(folder)))
    return _with_profile(folder, name, model, tokenizer, weights)


def load_transplant(folder: Path, name: str) -> Bundle:
    return _with_profile(folder, name, *builtin.merge(folder))


def _with_profile(
    folder: Path, name: str, model: XLNet, tokenizer: Tokenizer, weights: str
) -> Bundle:
    config = model.config
    if tokenizer.vocab_size > config.vocab_size:
        raise ModelError(
            f"{folder}: the tokenizer has {tokenizer.vocab_size} tokens but the model has "
            f"{config.vocab_size}. They do not belong together."
        )
    walk = WalkSettings(layer=untuned_layer(config.n_layer))
    bundle = Bundle(name=name, model=model, tokenizer=tokenizer, weights_digest=weights, walk=walk)
    if not (folder / PROFILE).exists() and not (folder / HEAD).exists():
        return bundle

    profile = read_json(folder / PROFILE)
    with reading(folder / PROFILE):
        if profile["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{folder} was saved by a newer xlnet-retrieval. Upgrade to read it.")
        bundle = replace(
            bundle,
            # A faithful copy of a model is that model.
            weights_digest=profile.get("copy_of", {}).get(weights, weights),
            walk=WalkSettings(**profile["walk"]),
            head_digest=profile["head_digest"],
            tuned=profile["tuned"],
            ranker=profile["ranker"]
            and RankerWeights.from_json(profile["ranker"], f"the ranker in {folder}", ModelError),
        )
    with reading(folder / HEAD):
        head = Head(**checkpoint.read_tensors(folder / HEAD))
        if head.projection.shape != (config.d_model, CODE_BITS):
            raise ValueError(f"it does not fit a model of width {config.d_model}")
    return replace(bundle, head=head)


def write_profile(bundle: Bundle, folder: Path, **more: Any) -> None:
    head = {field.name: getattr(bundle.head, field.name) for field in fields(Head)}
    checkpoint.write_tensors(folder / HEAD, head)
    profile = {
        "format_version": FORMAT_VERSION,
        "walk": asdict(bundle.walk),
        "head_digest": bundle.head_digest,
        "tuned": bundle.tuned,
        "ranker": bundle.ranker and bundle.ranker.to_json(),
    }
    write_json(folder / PROFILE, profile | more)


def save_bundle(bundle: Bundle, folder: Path) -> None:
    if not is_vacant(folder) and not (folder / PROFILE).is_file():
        raise StorageError(
            f"{folder} is not empty and holds no model of ours. Choose a new or empty folder."
        )
    with staged_folder(folder) as scratch:
        checkpoint.save_model(bundle.model, scratch)
        bundle.tokenizer.save(scratch)
        saved = digest(file_digest(scratch / checkpoint.WEIGHTS))
        write_profile(bundle, scratch, copy_of={saved: bundle.weights_digest})
    # An earlier model's tokenizer of the other kind would be read in place of this one.
    for kind in (JsonTokenizer, SentencePieceTokenizer):
        if not isinstance(bundle.tokenizer, kind):
            (folder / kind.FILE).unlink(missing_ok=True)
