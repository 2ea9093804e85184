"""The settings that every kind of training has, and reading and writing settings as TOML."""

import difflib
import json
import math
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from xlnet_retrieval.corpus.decoding import decoded
from xlnet_retrieval.corpus.streams import StrPath, open_bytes
from xlnet_retrieval.errors import ConfigError

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


def setting(
    default: Any, about: str, *, least: float = 0, free: bool = False, formerly: Any = None
) -> Any:
    """Declare a field with its line of help. A `free` one may change when a run resumes.

    `formerly` is its value in runs that began before it existed.
    """
    metadata = {"about": about, "least": least, "free": free, "formerly": formerly}
    return field(default=default, metadata=metadata)


def _checked(spec: Field, value: Any, place: str = "") -> Any:
    """Check `value` and convert it to the setting's type, so that numpy's numbers pass too."""
    kind: type = type(spec.default)
    least = spec.metadata["least"]
    family = {int: Integral, float: Real}.get(kind)
    if family is None:
        if isinstance(value, kind):
            return value
    elif isinstance(value, family) and not isinstance(value, bool) and least <= value < math.inf:
        return kind(value)
    bound = f" of {least} or more" if family else ""
    raise ConfigError(
        f"{place}{spec.name} is {value!r}; use {_KINDS[kind]}{bound}", param=spec.name
    )


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """The schedule and the optimiser. An instance that exists is valid."""

    steps: int = setting(500_000, "optimiser updates", least=1)
    seed: int = setting(0, "decides the first weights, the batches and dropout")
    warmup_share: float = setting(0.08, "of the steps; the rate then falls in a line to 0")
    weight_decay: float = setting(0.01, "AdamW's; not on norms or biases")
    adam_beta2: float = setting(0.999, "AdamW's second moment; the first is 0.9")
    adam_epsilon: float = setting(1e-6, "AdamW's epsilon")
    clip: float = setting(1.0, "the largest gradient norm; 0: no limit")
    evaluate_every: int = setting(1000, "steps between held-out losses", least=1, free=True)
    checkpoint_every: int = setting(1000, "steps between checkpoints", least=1, free=True)

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _checked(spec, getattr(self, spec.name)))
        self.require_below_one("warmup_share", "adam_beta2")
        if self.seed >= 2**64:  # torch's limit
            raise ConfigError(f"seed is {self.seed}; use an integer below 2^64")

    def require_below_one(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) >= 1:
                raise ConfigError(f"{name} is {getattr(self, name)}; use a number below 1")

    def fixed_on_resume(self) -> dict[str, Any]:
        """Return the settings that a resumed run must share with its checkpoint."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata["free"]}

    def as_begun(self, identity: Mapping[str, Any]) -> Self:
        """Turn off the settings that did not exist when this checkpoint's run began."""
        newer = {
            f.name: f.metadata["formerly"]
            for f in fields(self)
            if identity and f.name not in identity and f.metadata["formerly"] is not None
        }
        return replace(self, **newer)

    def rate_share(self, step: int) -> float:
        """Return the share of the peak learning rate at a step, counted from 0."""
        warmup = int(self.steps * self.warmup_share) + 1
        return min((step + 1) / warmup, (self.steps - step) / max(self.steps - warmup, 1))


def merged_values(
    kind: type[LoopSettings], files: Iterable[StrPath | None], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge TOML files and then `overrides`, checking each value against the fields of `kind`."""
    values: dict[str, Any] = {}
    for path in (Path(file).expanduser() for file in files if file is not None):
        with open_bytes(path) as stream:
            text = decoded(stream.read(), path)
        try:
            values |= tomllib.loads(text.lstrip("\ufeff").rstrip("\x1a"))
        except ValueError as error:
            raise ConfigError(f"{path} is not TOML: {error}", path=path) from None
        _require_valid(values, kind, f"{path}: ")
    _require_valid(overrides, kind)
    return values | dict(overrides)


def _require_valid(values: Mapping[str, Any], kind: type[LoopSettings], place: str = "") -> None:
    """Refuse a key that is no setting of `kind`, or a value that does not suit its setting."""
    known = {spec.name: spec for spec in fields(kind)}
    for key, value in values.items():
        if key not in known:
            near = difflib.get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise ConfigError(
                f"{place}there is no setting {key!r}. {hint}--print-config lists all."
            )
        _checked(known[key], value, place)


def parse_value(text: str) -> Any:
    """Parse a value as people type it in a shell: TOML, but also `.5`, `False` and bare words."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        return float(text)
    return text


def to_toml(settings: LoopSettings, leave_out: Collection[str] = ()) -> str:
    """Write the settings as TOML, each with its help as a comment."""
    lines = []
    for spec in fields(settings):
        if spec.name not in leave_out:
            assignment = f"{spec.name} = {json.dumps(getattr(settings, spec.name))}"
            lines.append(f"{assignment:<34}# {spec.metadata['about']}\n")
    return "".join(lines)
