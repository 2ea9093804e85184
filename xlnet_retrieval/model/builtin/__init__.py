"""The models that ship with the package, each as a donor's name and our fitted changes to it.

`manifest.json` lists them, and each has a folder here. A released name always means the same
weights. Better weights get the next name.

A folder's `donor.json` pins the donor. Its `after` names the models whose changes come first. Its
`layers`, if any, are the layers to keep (from 0) before the folder's own changes are applied. Its
`clamp_len`, if any, replaces the usual one.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.files import (
    LibraryError,
    digest,
    file_digest,
    first_line,
    read_json,
    reading,
    using,
)

if TYPE_CHECKING:
    from xlnet_retrieval.model.cache import Arrays
    from xlnet_retrieval.model.tokenizer import Tokenizer
    from xlnet_retrieval.model.weights import Weights

_MANIFEST = read_json(Path(__file__).with_name("manifest.json"))
DEFAULT_MODEL: str = _MANIFEST["default"]
EARLIER_DEFAULTS: tuple[str, ...] = tuple(_MANIFEST["earlier_defaults"])
MULTILINGUAL_MODEL: str = _MANIFEST["multilingual"]
NAMES: tuple[str, ...] = tuple(_MANIFEST["models"])
DONOR = "donor.json"
CHANGES = "changes.safetensors"
_DESCRIPTIONS = ("config.json", "tokenizer.json")


def folder_of(name: str) -> Path:
    return Path(__file__).parent / name


def model_for(language: str | None) -> str | None:
    """The model for a new index in `language`, given by its full name. None is the default one."""
    return None if language in (None, "english", "none") else MULTILINGUAL_MODEL


def listing() -> list[dict[str, Any]]:
    """Describe each built-in model, without loading it."""
    return [
        {
            "name": name,
            "default": name == DEFAULT_MODEL,
            **entry,
            "layers": read_json(folder_of(name) / "retrieval.json")["walk"]["layer"],
            "donor": read_json(folder_of(name) / DONOR)["repository"],
        }
        for name, entry in _MANIFEST["models"].items()
    ]


def merge(folder: Path) -> tuple["Weights", "Tokenizer", str]:
    """Add a folder's changes to their donor. Returns the weights, tokenizer and weights' digest.

    The result is cached. Only the first call needs the donor, or torch.
    """
    from xlnet_retrieval.model.cache import cached
    from xlnet_retrieval.model.config import XLNetConfig
    from xlnet_retrieval.model.tokenizer import JsonTokenizer
    from xlnet_retrieval.model.weights import Weights

    record = read_json(folder / DONOR)
    with reading(folder / DONOR):
        repository, revision, files = record["repository"], record["revision"], record["sha256"]
    # A later model's changes are added to those of the models that it was trained from.
    stages = [
        (each / CHANGES, read_json(each / DONOR).get("layers"))
        for each in (*map(folder_of, record.get("after", ())), folder)
    ]
    weights_digest = digest(
        files, *([file_digest(path), kept] if kept else file_digest(path) for path, kept in stages)
    )
    if clamp := record.get("clamp_len"):
        weights_digest = digest(weights_digest, clamp)
    key = digest("merged", weights_digest)
    arrays = cached(key, lambda: _merged(repository, revision, files, stages, clamp))
    config, description = (arrays.pop(name).tobytes() for name in _DESCRIPTIONS)
    with using("tokenizers", known_input=True):
        tokenizer = JsonTokenizer(description)
    weights = Weights(XLNetConfig.from_json(json.loads(config)), arrays, key)
    return weights, tokenizer, weights_digest


def _merged(
    repository: str,
    revision: str,
    files: dict[str, str],
    stages: list[tuple[Path, list[int] | None]],
    clamp: int | None,
) -> "Arrays":
    """The merged weights, and the two JSON files that describe the model and its tokenizer."""
    from xlnet_retrieval.model import checkpoint, donor, hub
    from xlnet_retrieval.model.cache import as_array
    from xlnet_retrieval.model.weights import Weights

    source = hub.fetch(repository, revision, list(files))
    for name, expected in files.items():
        if file_digest(source / name) != expected:
            raise ModelError(
                f"{source / name} is damaged: its checksum is wrong. "
                f"Delete {source.parents[1]} and it will be downloaded again."
            )
    try:
        converted = donor.convert(source)
    except LibraryError:
        raise
    except ModelError as error:  # the checksums hold, so no file is damaged
        raise LibraryError(
            f"the installed libraries cannot read {error.path or source}, which is intact "
            f"({first_line(error.__cause__ or error)}). Run `pip check`, or install "
            "xlnet-retrieval again."
        ) from error
    weights = converted.model.state_dict()
    for path, kept in stages:
        changes = {key: t.float() for key, t in checkpoint.read_tensors(path).items()}
        with reading(path):
            weights = donor.with_layers(weights, kept) if kept else weights
            weights = donor.with_changes(weights, changes)
    shape = donor.fitting_config(converted.model.config, weights)
    shape = replace(shape, clamp_len=clamp or shape.clamp_len)
    model = checkpoint.assemble(shape, weights, path.parent)
    config, tokenizer = _DESCRIPTIONS
    return Weights.of(model).arrays | {
        config: as_array(json.dumps(model.config.to_json()).encode()),
        tokenizer: as_array((source / tokenizer).read_bytes()),
    }
