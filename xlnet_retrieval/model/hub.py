"""Fetching models from the Hugging Face hub. A cached model never touches the network."""

import logging
from collections.abc import Sequence
from pathlib import Path

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.files import first_line

logger = logging.getLogger(__name__)

# Each entry lists alternatives, best first. One of each must be had.
_NEEDED = (
    ("config.json",),
    ("model.safetensors", "pytorch_model.bin"),
    ("spiece.model", "tokenizer.json"),
)
_OPTIONAL = ("tokenizer_config.json", "retrieval.json", "retrieval.safetensors")


def fetch(repository: str, revision: str | None = None, files: Sequence[str] = ()) -> Path:
    """The local folder of a hub model: exactly `files`, or else whatever an XLNet needs."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    needed: Sequence[Sequence[str]] = [(name,) for name in files] if files else _NEEDED

    def cached(names: Sequence[str]) -> Path | None:
        paths = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
        return next((Path(path) for path in paths if isinstance(path, str)), None)

    def download(names: Sequence[str]) -> Path | None:
        for name in names:
            try:
                return Path(hf_hub_download(repository, name, revision=revision))
            except errors.RemoteEntryNotFoundError:
                continue
        return None

    try:
        found = [cached(names) for names in needed]
        if not all(found):
            logger.info("Downloading %s from huggingface.co (first use only)", repository)
            # Optional files come first: having the needed ones marks the download as complete.
            for name in () if files else _OPTIONAL:
                download([name])
            found = [download(names) for names in needed]
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ModelError(
            f"the model {repository!r} is neither a folder here nor a public model "
            "on huggingface.co"
        ) from None
    except Exception as error:  # the HTTP client's own error types come through
        raise ModelError(
            f"cannot download {repository} from huggingface.co ({_cause(error)}). "
            "The first use needs a network. Without one, run Encoder.load().save(DIR) on another "
            "machine, copy DIR here and pass it as the model."
        ) from error
    for names, path in zip(needed, found, strict=True):
        if path is None:
            raise ModelError(f"{repository} on huggingface.co has no {' or '.join(names)}")
    return next(path.parent for path in found if path)


def _cause(error: BaseException) -> str:
    """The hub wraps the network's short message in a long one of its own."""
    while error.__cause__ is not None:
        error = error.__cause__
    return first_line(error).split(". ")[0]
