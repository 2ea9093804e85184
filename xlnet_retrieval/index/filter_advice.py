"""Saying why no document passes a filter."""

from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain, islice

from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.storage.filter_syntax import (
    HIGHEST_MAX_NESTING,
    Comparison,
    Junction,
    Node,
    parse_filter,
    spelled_field,
    spelled_value,
)

_MOST_EXPLAINED = 3  # comparisons
_MOST_VALUES = 1_000  # of a field, among which the nearest is sought
_LONGEST = 100  # characters of a value that are compared and repeated


def filter_advice(shards: ShardList, where: str | None) -> list[str]:
    """If no document passes a filter, say so, with the nearest value or the rule that was missed.

    A field that no document has is left to `ShardList.filter_warnings`.
    """
    if not where or _passes(shards, tree := parse_filter(where, HIGHEST_MAX_NESTING)):
        return []
    failing = (part for part in _required(tree) if not _passes(shards, part))
    advice = (_advice(shards, part) for part in islice(failing, _MOST_EXPLAINED))
    return [" ".join(filter(None, ["No document passes the filter.", *advice]))]


def _passes(shards: ShardList, node: Node) -> bool:
    return any(shards.read(lambda snapshot: bool(snapshot.matching(node))))


def _required(node: Node) -> Iterator[Comparison]:
    """Yield the comparisons that are not negated."""
    if isinstance(node, Comparison):
        yield node
    elif isinstance(node, Junction):
        yield from chain.from_iterable(map(_required, node.operands))


def _advice(shards: ShardList, part: Comparison) -> str:
    texts = [value[:_LONGEST] for value in part.values if isinstance(value, str)]
    is_known = _passes(shards, Comparison(part.field, "present"))
    if not (texts and is_known and part.operator in ("=", "in", "like")):
        return ""
    field, text = spelled_field(part.field), texts[0]
    pattern = text.replace("*", "%").replace("?", "_")

    def like(pattern: str) -> str:
        passes = _passes(shards, Comparison(part.field, "like", (pattern,)))
        return f" Did you mean {field} like {spelled_value(pattern)}?" if passes else ""

    if pattern != text or (part.operator != "like" and "%" in text):
        return f"A pattern needs like, with % for any text and _ for one character.{like(pattern)}"
    name = ".".join(part.field)
    each = shards.read(lambda snapshot: snapshot.field_values(name, _MOST_VALUES))
    known = {str(found.value).casefold()[:_LONGEST]: found.where for found in chain(*each)}
    if same := known.get(text.casefold()):
        return f"Letter case counts. Did you mean {same}?"
    if within := like(f"%{text}%"):
        return f"The whole value must match.{within}"
    near = get_close_matches(text.casefold(), known, n=1)
    return f"Did you mean {known[near[0]]}?" if near else f"No {field} is {spelled_value(text)}."
