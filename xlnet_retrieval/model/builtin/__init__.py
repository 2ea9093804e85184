"""The models that ship with the package, each as a donor's name and our fitted changes to it.

A released name always means the same weights. Better weights get the next name.
"""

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
)

if TYPE_CHECKING:
    from xlnet_retrieval.model.tokenizer import Tokenizer
    from xlnet_retrieval.model.xlnet import XLNet

DEFAULT_MODEL = "xlnet-mini-v2"
NAMES = (DEFAULT_MODEL, "xlnet-mini-v1")
DONOR = "donor.json"
CHANGES = "changes.safetensors"


def folder_of(name: str) -> Path:
    return Path(__file__).parent / name


def merge(folder: Path) -> tuple["XLNet", "Tokenizer", str]:
    """Add a folder's changes to their donor. Returns the model, tokenizer and weights' digest."""
    from xlnet_retrieval.model import checkpoint, donor, hub

    record = read_json(folder / DONOR)
    with reading(folder / DONOR):
        repository, revision, files = record["repository"], record["revision"], record["sha256"]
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
    # A later model's changes are added to those of the models that it was trained from.
    paths = [each / CHANGES for each in (*map(folder_of, record.get("after", ())), folder)]
    weights = converted.model.state_dict()
    for path in paths:
        changes = checkpoint.read_tensors(path)
        with reading(path):
            weights = donor.with_changes(weights, changes)
    model = checkpoint.assemble(converted.model.config, weights, folder)
    return model, converted.tokenizer, digest(files, *map(file_digest, paths))
