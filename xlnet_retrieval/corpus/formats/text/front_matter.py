"""Front matter: the YAML or TOML at the top of a file, which holds its title and metadata."""

import json
import re
import tomllib
from contextlib import suppress
from typing import Any

from xlnet_retrieval.corpus.json_values import as_json
from xlnet_retrieval.corpus.source import Source, log

_BLOCK = re.compile(
    r"\s*(?:---[ \t]*\n(.*?)^(?:---|\.\.\.)|\+\+\+[ \t]*\n(.*?)^\+\+\+)[ \t]*$\n*", re.S | re.M
)
_FIELD = re.compile(r"\s*[\w-]+ ?[:=]")
_LITERAL = re.compile(r"true|false|null|0|-?[1-9][0-9]{0,17}|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9]")
_LONGEST = 100_000
_LONGEST_FOR_C = 4000  # libyaml is ten times as quick, but deep nesting would overflow its stack
_MOST_ALIASES = 10  # each can double the size of what is read


def front_matter(text: str, source: Source) -> tuple[dict[str, Any], int]:
    """Read the fields at the top of a text, and say where they end. Bad ones are left as text."""
    block = _BLOCK.match(text, 0, _LONGEST)
    if block is None:
        return {}, 0
    written = block[1] or block[2] or ""
    with suppress(ValueError, RecursionError):
        fields = (_yaml(written) if block[1] else tomllib.loads(written)) or {}
        if isinstance(fields, dict) and (fields or not written.strip()):
            depth = source.limits.json_depth
            return as_json(fields, str, normalize=True, max_depth=depth), block.end()
    if _FIELD.match(written):
        language = "YAML" if block[1] else "TOML"
        log.warning(
            f"{source.path}: the front matter is not plain, valid {language}, so it is read as "
            "text. Put quotes around values that hold punctuation"
        )
    return {}, 0


def _yaml(written: str) -> Any:
    import yaml

    # Values are typed here, since YAML's own rules read no as false, and 1.10 as 1.1.
    quick = len(written) < _LONGEST_FOR_C and yaml.__with_libyaml__
    loader = yaml.CBaseLoader if quick else yaml.BaseLoader
    try:
        tokens = yaml.scan(written, loader) if "*" in written else ()
        if sum(isinstance(token, yaml.AliasToken) for token in tokens) > _MOST_ALIASES:
            raise ValueError("too many aliases")
        return _typed(yaml.compose(written, loader))
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _typed(node: Any, is_text: bool = False) -> Any:
    """Convert a YAML node to its value. A scalar in quotes is always text."""
    if node is None:
        return None
    if node.id == "mapping":
        if any(key.id != "scalar" for key, _ in node.value):
            raise ValueError("a key is not text")
        return {key.value: _typed(item, key.value == "title") for key, item in node.value}
    if node.id == "sequence":
        return [_typed(item, is_text) for item in node.value]
    value = node.value
    if node.style or is_text or not value:
        return value or None
    literal = value.lower() if value in ("True", "False") else value
    return json.loads(literal) if _LITERAL.fullmatch(literal) else value
