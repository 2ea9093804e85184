"""A small cache of encoders, for callers that would otherwise load a model on each call."""

import os
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

_loading = threading.Lock()


def shared_encoder(model: str | os.PathLike[str] | None = None, **options: Any) -> "Encoder":
    """As `Encoder.load`, but cached. A folder whose files have changed is loaded again."""
    name = model if model is None or isinstance(model, str) else Path(model)
    with _loading:
        return _load(name, _stamp(model), **options)


def _stamp(model: str | os.PathLike[str] | None) -> object:
    if model:
        with suppress(OSError):
            files = sorted(Path(model).expanduser().resolve().iterdir())
            return tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    return None


@lru_cache(maxsize=2)
def _load(model: str | Path | None, _stamp: object, **options: Any) -> "Encoder":
    from xlnet_retrieval.encoder.encoder import Encoder

    return Encoder.load(model, **options)
