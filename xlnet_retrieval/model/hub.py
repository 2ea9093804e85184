"""Fetching models from the Hugging Face hub. A cached model never touches the network."""

import errno
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.files import first_line, using

logger = logging.getLogger(__name__)

# Each entry lists alternatives, best first. One of each must be had.
_NEEDED = (
    ("config.json",),
    ("model.safetensors", "pytorch_model.bin"),
    ("spiece.model", "tokenizer.json"),
)
_OPTIONAL = ("tokenizer_config.json", "retrieval.json", "retrieval.safetensors")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REPLY_SECONDS = 5
_DISK_ERRORS = (errno.ENOSPC, errno.EACCES, errno.EROFS)


def is_hub_name(name: str) -> bool:
    """Whether `name` reads as OWNER/MODEL, and not as a mistyped folder."""
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def fetch(
    repository: str,
    revision: str | None = None,
    files: Sequence[str | tuple[str, ...]] = (),
    optional: Sequence[str] = (),
) -> Path:
    """The local folder of a hub model, with `files`, or else whatever an XLNet needs.

    A tuple among `files` lists alternatives. Of `optional`, it gets those that exist.
    """
    with using("huggingface_hub"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import (
            HFValidationError,
            LocalEntryNotFoundError,
            RemoteEntryNotFoundError,
            RepositoryNotFoundError,
        )

    needed: Sequence[Sequence[str]] = [(n,) if isinstance(n, str) else n for n in files or _NEEDED]

    def cached(names: Sequence[str]) -> Path | None:
        paths = (try_to_load_from_cache(repository, name, revision=revision) for name in names)
        return next((Path(path) for path in paths if isinstance(path, str)), None)

    def download(names: Sequence[str]) -> Path | None:
        for name in names:
            try:
                with using("huggingface_hub"):
                    return Path(hf_hub_download(repository, name, revision=revision))
            except RemoteEntryNotFoundError:
                continue
            except LocalEntryNotFoundError as error:
                # A mirror's 404 lacks the header by which the library knows a missing file.
                reply = getattr(error.__cause__, "response", None)
                if names is needed[0] or getattr(reply, "status_code", None) != 404:
                    raise
        return None

    try:
        found = [cached(names) for names in needed]
        # The cache also remembers which files do not exist.
        known = (try_to_load_from_cache(repository, name, revision=revision) for name in optional)
        if not all(found) or None in known:
            logger.info("Downloading %s from huggingface.co (first use only)", repository)
            _require_reply(repository, needed[0][0], revision)
            # Optional files come first: having the needed ones marks the download as complete.
            for name in optional if files else _OPTIONAL:
                download([name])
            found = [download(names) for names in needed]
    except (RepositoryNotFoundError, HFValidationError):
        raise ModelError(
            f"the model {repository!r} is neither a folder here nor a public model "
            "on huggingface.co"
        ) from None
    except ModelError:
        raise
    except Exception as error:  # the HTTP client's own error types come through
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise ModelError(
                f"cannot store {repository} in the model cache ({error}). "
                "Set HF_HOME to a folder that is writable and has room."
            ) from error
        raise ModelError(
            f"cannot download {repository} from huggingface.co ({_cause(error)}). "
            "The first use needs a network. Without one, run Encoder.load().save(DIR) on another "
            "machine, copy DIR here and pass it as the model."
        ) from error
    for names, path in zip(needed, found, strict=True):
        if path is None:
            raise ModelError(f"{repository} on huggingface.co has no {' or '.join(names)}")
    return next(path.parent for path in found if path)


def _require_reply(repository: str, name: str, revision: str | None) -> None:
    """Ask the hub once, and raise if nothing answers. A download would retry for half a minute."""
    with using("huggingface_hub"):
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        seconds = float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or _REPLY_SECONDS)
        with suppress(HfHubHTTPError):  # a refusal is a reply too, which the download will explain
            get_hf_file_metadata(hf_hub_url(repository, name, revision=revision), timeout=seconds)


def _cause(error: BaseException) -> str:
    """The network's own short message, which the hub's library wraps in a long one."""
    while error.__cause__ is not None:
        error = error.__cause__
    return first_line(error).split(". ")[0]
