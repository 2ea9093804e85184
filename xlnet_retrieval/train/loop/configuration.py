"""Settings as TOML: reading files and `KEY=VALUE` pairs, and printing them with their help."""

import difflib
import json
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.decoding import unreadable
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.train.loop.settings import LoopSettings


def read_toml(path: Path, kind: type[LoopSettings]) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        # Windows PowerShell redirects output as UTF-16.
        values = tomllib.loads(data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8-sig"))
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML: {error}") from None
    require_known(values, kind, f"{path}: ")
    return values


def require_known(values: Mapping[str, Any], kind: type[LoopSettings], place: str = "") -> None:
    known = [spec.name for spec in fields(kind)]
    for key in values:
        if key not in known:
            near = difflib.get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise ConfigError(
                f"{place}there is no setting {key!r}. {hint}--print-config lists all."
            )


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that words need no quotes in a shell."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text


def to_toml(settings: LoopSettings, leave_out: Collection[str] = ()) -> str:
    lines = []
    for spec in fields(settings):
        if spec.name not in leave_out:
            assignment = f"{spec.name} = {json.dumps(getattr(settings, spec.name))}"
            lines.append(f"{assignment:<34}# {spec.metadata['about']}\n")
    return "".join(lines)
