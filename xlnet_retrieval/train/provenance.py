"""What a run was made from: its settings, the hashes of its data, and the software."""

import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from xlnet_retrieval.files import replace_text

PROVENANCE = "provenance.json"
_PACKAGES = ("xlnet-retrieval", "torch", "numpy", "accelerate", "tokenizers", "sentencepiece")


def write_provenance(
    path: Path,
    settings: Mapping[str, Any],
    inputs: Mapping[str, Any],
    *,
    resumed: bool = False,
    **start: Any,
) -> None:
    """Record a run's `settings` and `inputs`, which are hashes of its data and starting model.

    Each start adds its time, its versions and `start`. A `resumed` run keeps the earlier starts.
    """
    earlier = []
    if resumed:
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier = list(json.loads(path.read_bytes())["starts"])
    now = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **start,
        "platform": platform.platform(),
        "versions": _versions(),
    }
    record = {"settings": dict(settings), "inputs": dict(inputs), "starts": [*earlier, now]}
    replace_text(path, json.dumps(record, indent=2) + "\n")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # a checkout that is run in place
            versions[name] = metadata.version(name)
    return versions
