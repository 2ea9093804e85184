"""The models that ship with the package, each as a donor's name and our fitted changes to it.

A released name always means the same weights. Better weights get the next name.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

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

DEFAULT_MODEL = "xlnet-mini-v2"
NAMES = (DEFAULT_MODEL, "xlnet-mini-v1")
DONOR = "donor.json"
CHANGES = "changes.safetensors"
_DESCRIPTIONS = ("config.json", "tokenizer.json")


def folder_of(name: str) -> Path:
    return Path(__file__).parent / name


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
    paths = [each / CHANGES for each in (*map(folder_of, record.get("after", ())), folder)]
    weights_digest = digest(files, *map(file_digest, paths))
    key = digest("merged", weights_digest)
    arrays = cached(key, lambda: _merged(repository, revision, files, paths))
    config, description = (arrays.pop(name).tobytes() for name in _DESCRIPTIONS)
    with using("tokenizers", known_input=True):
        tokenizer = JsonTokenizer(description)
    weights = Weights(XLNetConfig.from_json(json.loads(config)), arrays, key)
    return weights, tokenizer, weights_digest


def _merged(repository: str, revision: str, files: dict[str, str], paths: list[Path]) -> "Arrays":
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
    for path in paths:
        changes = checkpoint.read_tensors(path)
        with reading(path):
            weights = donor.with_changes(weights, changes)
    model = checkpoint.assemble(converted.model.config, weights, paths[-1].parent)
    config, tokenizer = _DESCRIPTIONS
    return Weights.of(model).arrays | {
        config: as_array(json.dumps(model.config.to_json()).encode()),
        tokenizer: as_array((source / tokenizer).read_bytes()),
    }
