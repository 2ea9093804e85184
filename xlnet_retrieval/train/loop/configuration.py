"""Settings as TOML: reading files and `KEY=VALUE` pairs, and printing them with their help."""

import difflib
import json
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.decoding import open_text
from xlnet_retrieval.corpus.streams import open_bytes
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.train.loop.settings import LoopSettings, checked


def read_toml(path: Path, kind: type[LoopSettings]) -> dict[str, Any]:
    with open_bytes(path) as stream, open_text(stream, path) as file:
        text = file.read()
    try:
        values = tomllib.loads(text.lstrip("\ufeff").rstrip("\x1a"))
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML: {error}") from None
    require_known(values, kind, f"{path}: ")
    return values


def require_known(values: Mapping[str, Any], kind: type[LoopSettings], place: str = "") -> None:
    """Each key must be a setting, and each value of its type."""
    known = {spec.name: spec for spec in fields(kind)}
    for key, value in values.items():
        if key not in known:
            near = difflib.get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise ConfigError(
                f"{place}there is no setting {key!r}. {hint}--print-config lists all."
            )
        checked(known[key], value, place)


def parse_value(text: str) -> Any:
    """A TOML value, as people type it in a shell: `.5` and `False` pass, and bare words."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        return float(text)
    return text


def to_toml(settings: LoopSettings, leave_out: Collection[str] = ()) -> str:
    lines = []
    for spec in fields(settings):
        if spec.name not in leave_out:
            assignment = f"{spec.name} = {json.dumps(getattr(settings, spec.name))}"
            lines.append(f"{assignment:<34}# {spec.metadata['about']}\n")
    return "".join(lines)
