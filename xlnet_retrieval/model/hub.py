"""Fetching models from the Hugging Face hub. A cached model never touches the network."""

import errno
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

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


class _NotCached(Exception):
    """The cache neither has this file nor knows that the model lacks it."""


def is_hub_name(name: str) -> bool:
    """Whether `name` reads as OWNER/MODEL, and not as a mistyped folder."""
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def fetch(
    repository: str,
    revision: str | None = None,
    files: Sequence[str | tuple[str, ...]] = (),
    optional: Sequence[str] = (),
    *,
    cache_dir: str | None = None,
    token: bool | str | None = None,
    local_files_only: bool = False,
) -> Path:
    """Return the local folder of a hub model, with `files`, or else whatever an XLNet needs.

    A tuple among `files` lists alternatives. Files in `optional` are fetched if they exist.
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
    wanted = [*needed, *((name,) for name in (optional if files else _OPTIONAL))]
    where: dict[str, Any] = {"revision": revision, "cache_dir": cache_dir}
    absent: list[str] = []

    def cached(names: Sequence[str]) -> Path | None:
        """Find the first of `names` that the model has. Raise if the cache cannot tell."""
        for name in names:
            # Other libraries share the cache, and fetch only the files that they use.
            if (path := try_to_load_from_cache(repository, name, **where)) is None:
                raise _NotCached(name)
            if isinstance(path, str):
                return Path(path)
        return None

    def download(names: Sequence[str]) -> Path | None:
        for name in names:
            try:
                with using("huggingface_hub"):
                    return Path(hf_hub_download(repository, name, token=token, **where))
            except RemoteEntryNotFoundError:
                absent.append(name)
            except LocalEntryNotFoundError as error:
                # A mirror's 404 lacks the header by which the library knows a missing file.
                reply = getattr(error.__cause__, "response", None)
                if names is needed[0] or getattr(reply, "status_code", None) != 404:
                    raise
                absent.append(name)
        return None

    try:
        try:
            found = list(map(cached, wanted))
        except _NotCached as name:
            if local_files_only:
                raise ModelError(
                    f"the cache lacks {name} of {repository}, and local_files_only forbids "
                    "downloading it. Load the model once without that option."
                ) from None
            logger.info("Downloading %s from huggingface.co (first use only)", repository)
            _require_reply(repository, needed[0][0], revision, token)
            found = list(map(download, wanted))
            if found[0]:
                _remember_absent(found[0].parent, absent)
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
    for names, path in zip(needed, found, strict=False):
        if path is None:
            raise ModelError(f"{repository} on huggingface.co has no {' or '.join(names)}")
    return next(path.parent for path in found if path)


def _remember_absent(snapshot: Path, names: Sequence[str]) -> None:
    """Mark files as missing from a revision, as the hub's library does unless a mirror answers."""
    for name in names:
        mark = snapshot.parents[1] / ".no_exist" / snapshot.name / name
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _require_reply(
    repository: str, name: str, revision: str | None, token: bool | str | None
) -> None:
    """Ask the hub once, and raise if nothing answers. A download would retry for half a minute."""
    with using("huggingface_hub"):
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        seconds = float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or _REPLY_SECONDS)
        with suppress(HfHubHTTPError):  # a refusal is a reply too, which the download will explain
            url = hf_hub_url(repository, name, revision=revision)
            get_hf_file_metadata(url, token=token, timeout=seconds)


def _cause(error: BaseException) -> str:
    """The network's own short message, which the hub's library wraps in a long one."""
    while error.__cause__ is not None:
        error = error.__cause__
    return first_line(error).split(". ")[0]
