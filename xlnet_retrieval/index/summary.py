"""What `Index.info` says of one index, and of several together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.discovery import EXCLUDE, FOLLOW_LINKS, NO_IGNORE, Rules
from xlnet_retrieval.corpus.roots import Scope, is_within
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.folder import holds_store
from xlnet_retrieval.index.model_record import WALK_OPTIONS
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.records import FieldValue
from xlnet_retrieval.search.rankers import Training, current_ranker
from xlnet_retrieval.search.several import Name
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors.stores import vectors_uri

Fields = dict[str, dict[str, Any]]  # by name, each one's type and count

_VALUES_OF_EACH = 1000
_SUMMED = ("documents", "passages", "tokens", "compressed", "bytes", "pending")


def description(indexes: Mapping[Name, IndexShards]) -> dict[str, Any]:
    """Describe one index. Of several, give the sums, the first one's settings, and each one's."""
    each = {name: _of_index(index) for name, index in indexes.items()}
    if None in each:
        return each[None]
    parts = list(each.values())
    return _summed(parts) | {
        "roots": list(dict.fromkeys(root for part in parts for root in part["roots"])),
        "root_options": {k: v for part in parts for k, v in part["root_options"].items()},
        "indexes": each,
    }


def _of_index(index: IndexShards) -> dict[str, Any]:
    parts, known = index.each(_of_shard), index.head.read(roots.remembered)
    return _summed(parts) | {
        "roots": list(dict.fromkeys(root.path for root in known)),
        "root_options": _root_options(known),
        "newer_model": index.head.model.newer_version(),
        **({"shards": [part["documents"] for part in parts]} if index.placement else {}),
    }


def _of_shard(shard: Shard) -> dict[str, Any]:
    with shard.store.snapshot() as snapshot:
        return {
            **snapshot.totals(),
            "model": shard.model.name,
            "fingerprint": shard.model.fingerprint,
            "dimension": shard.model.dimension,
            **{name: shard.model.walk[name] for name in WALK_OPTIONS},
            "language": snapshot.language(),
            "vectors": vectors_uri(snapshot),
            "compressed": shard.views.vectors.files.compressed_passages(snapshot),
            "default_mode": "knrm" if current_ranker(snapshot) else "hybrid",
            "ranker_queries": len(Training.read(snapshot).held_out_in),
            "bytes": _size_on_disk(shard.folder),
            "format_version": snapshot.format_version(),
            "fields": fields_in(snapshot),
            "pending": snapshot.pending(),
        }


def _summed(parts: list[dict[str, Any]]) -> dict[str, Any]:
    sums = {name: sum(part[name] for part in parts) for name in _SUMMED}
    return parts[0] | sums | {"fields": merged_fields(part["fields"] for part in parts)}


def _root_options(known: Iterable[roots.Remembered]) -> dict[str, list[str]]:
    """For each root that has any, the options that choose its files, as they are typed."""
    options: dict[str, list[str]] = defaultdict(list)
    for root in known:
        scope, globs = root.scope, Rules(root.path, Scope(exclude=root.scope.exclude))
        # A glob is remembered as a path too, and an earlier release listed the index's own folder.
        paths = [p for p in scope.excluded if is_within(p, root.path) and not holds_store(Path(p))]
        excluded = [*scope.exclude, *(path for path in paths if not globs.excludes(path, True))]
        switches = {FOLLOW_LINKS: scope.follow_links, NO_IGNORE: scope.no_ignore}
        switches["--no-prune"] = root.prunes is False
        options[root.path] += [
            *(word for glob in scope.include for word in ("--include", glob)),
            *(word for glob in excluded for word in (EXCLUDE, glob)),
            *(name for name, is_on in switches.items() if is_on),
        ]
    return {path: words for path, words in options.items() if words}


def fields_in(snapshot: Snapshot) -> Fields:
    return {field.name: {"type": field.type, "count": field.count} for field in snapshot.fields()}


def merged_fields(each: Iterable[Fields]) -> Fields:
    merged: Fields = {}
    for name, field in (item for fields in each for item in fields.items()):
        known = merged.get(name, field | {"count": 0})
        kinds = dict.fromkeys(f"{known['type']} or {field['type']}".split(" or "))
        merged[name] = {"type": " or ".join(kinds), "count": known["count"] + field["count"]}
    return dict(sorted(merged.items()))


def commonest_values(indexes: Sequence[IndexShards], field: str, k: int) -> list[FieldValue]:
    # A value that is common overall may be rare in each shard.
    most = k if sum(len(index.shards) for index in indexes) == 1 else max(k, _VALUES_OF_EACH)
    each = [
        values for index in indexes for values in index.read(Snapshot.field_values, field, most)
    ]
    merged: dict[str, FieldValue] = {}
    for value in (value for values in each for value in values):
        known = merged.get(value.where)
        merged[value.where] = replace(known, count=known.count + value.count) if known else value
    # Ties go by value, so that the order does not depend on which shard has which.
    return sorted(merged.values(), key=lambda v: (-v.count, isinstance(v.value, str), v.value))[:k]


def _size_on_disk(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):  # `rglob` raises if a writer removes a folder
        for name in names:
            with suppress(OSError):  # or merges files
                size += Path(parent, name).stat().st_size
    return size
