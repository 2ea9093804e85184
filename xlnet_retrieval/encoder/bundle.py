"""A loaded model with its tokenizer, settings and head: finding one by name, and saving one."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy

from xlnet_retrieval.encoder.head import Head
from xlnet_retrieval.errors import ModelError, StorageError
from xlnet_retrieval.files import is_vacant, staged_folder
from xlnet_retrieval.model import builtin, hub
from xlnet_retrieval.model.files import digest, file_digest, reading, using, write_json
from xlnet_retrieval.model.folder import (
    HEAD,
    PROFILE,
    WEIGHTS,
    ModelFacts,
    Profile,
    facts_with_profile,
    read_facts,
)
from xlnet_retrieval.model.tokenizer import JsonTokenizer, SentencePieceTokenizer, Tokenizer
from xlnet_retrieval.model.weights import Weights, load_weights
from xlnet_retrieval.records import CODE_BITS

if TYPE_CHECKING:
    from xlnet_retrieval.model.xlnet import XLNet


@dataclass(frozen=True, kw_only=True)
class Bundle(Profile):
    """All that an encoder needs, in float32 on the CPU: a model, with its profile."""

    name: str
    weights: Weights
    tokenizer: Tokenizer
    weights_digest: str  # of the files that the weights first came from
    head: Head | None = None  # None until it is fitted to the calibration text

    @property
    def model(self) -> "XLNet":
        """The model in torch, which this imports."""
        return self.weights.model

    @property
    def facts(self) -> ModelFacts:
        profile = Profile(**{field.name: getattr(self, field.name) for field in fields(Profile)})
        return ModelFacts(
            config=self.weights.config,
            tokenizer=self.tokenizer,
            weights_digest=self.weights_digest,
            profile=profile,
        )

    @property
    def identity(self) -> str:
        return self.facts.identity

    @property
    def fingerprint(self) -> str:
        return self.facts.fingerprint

    def rewalked(self, **settings: Any) -> "Bundle":
        """A copy with the settings that are not None. Another layer drops the head and ranker."""
        walk = replace(self.walk, **{n: v for n, v in settings.items() if v is not None})
        if walk.layer == self.walk.layer:
            return replace(self, walk=walk)
        return replace(self, head=None, **vars(Profile(walk=walk)))


def load_bundle(name_or_dir: str | os.PathLike[str]) -> Bundle:
    """Load a model by a built-in name, else from a folder, else by a Hugging Face hub name."""
    name = os.fspath(name_or_dir)
    if isinstance(name_or_dir, str) and name in builtin.NAMES:
        return load_transplant(builtin.folder_of(name), name)
    if not name.strip():
        raise ModelError("the model's name is empty; leave it out to use the default")
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    elif isinstance(name_or_dir, str) and hub.is_hub_name(name):
        folder = hub.fetch(name)
    else:
        raise ModelError(
            f"{name}: no such model folder. Give an XLNet folder, a hub name such as "
            f"xlnet/xlnet-base-cased, or {' or '.join(builtin.NAMES)}."
        )
    facts = read_facts(folder)
    return _bundle(folder, name, load_weights(folder, facts), facts)


def load_transplant(folder: Path, name: str) -> Bundle:
    """Load a model that is stored as changes to a donor, as the built-in ones are."""
    weights, tokenizer, weights_digest = builtin.merge(folder)
    facts = facts_with_profile(folder, weights.config, tokenizer, weights_digest)
    return _bundle(folder, name, weights, facts)


def _bundle(folder: Path, name: str, weights: Weights, facts: ModelFacts) -> Bundle:
    ranker = facts.profile.ranker and facts.profile.ranker.with_feedback()
    return Bundle(
        name=name,
        weights=weights,
        tokenizer=facts.tokenizer,
        weights_digest=facts.weights_digest,
        head=_read_head(folder, weights.config.d_model) if (folder / PROFILE).exists() else None,
        **vars(replace(facts.profile, ranker=ranker)),
    )


def _read_head(folder: Path, width: int) -> Head:
    with reading(folder / HEAD):
        with using("safetensors"):
            arrays = safetensors.numpy.load((folder / HEAD).read_bytes())
        head = Head.from_arrays(arrays)
        if head.projection.shape != (width, CODE_BITS):
            raise ValueError(f"it does not fit a model of width {width}")
    return head


def write_profile(bundle: Bundle, folder: Path, **more: Any) -> None:
    """Write our two files of a model folder. `more` adds keys to the profile."""
    assert bundle.head is not None
    head = bundle.head.arrays()
    (folder / HEAD).write_bytes(safetensors.numpy.save(head, metadata={"format": "pt"}))
    write_json(folder / PROFILE, bundle.to_json() | more)


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Write a model folder, which loads again with the same fingerprint."""
    if not is_vacant(folder) and not (folder / PROFILE).is_file():
        raise StorageError(
            f"{folder} is not empty and holds no model of ours. Choose a new or empty folder."
        )
    with staged_folder(folder) as scratch:
        bundle.weights.save(scratch)
        bundle.tokenizer.save(scratch)
        saved = digest(file_digest(scratch / WEIGHTS))
        write_profile(bundle, scratch, copy_of={saved: bundle.weights_digest})
    # An earlier model's tokenizer of the other kind would be read in place of this one.
    for kind in (JsonTokenizer, SentencePieceTokenizer):
        if not isinstance(bundle.tokenizer, kind):
            (folder / kind.FILE).unlink(missing_ok=True)
