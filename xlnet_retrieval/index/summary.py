"""What `Index.info` says of one index, and of several together."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.records import FieldValue
from xlnet_retrieval.search.rankers import Training, current_ranker
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors.stores import vectors_uri

Fields = dict[str, dict[str, Any]]  # by name, each one's type and count

_SUMMED = ("documents", "passages", "tokens", "compressed", "bytes", "pending")


def described(core: Shard) -> dict[str, Any]:
    with core.store.snapshot() as snapshot:
        return {
            **snapshot.totals(),
            "model": core.model.name,
            "fingerprint": core.model.fingerprint,
            "dimension": core.model.dimension,
            **{n: core.model.walk[n] for n in ("segment_length", "memory_length", "layer")},
            "language": snapshot.language(),
            "vectors": vectors_uri(snapshot),
            "compressed": core.views.vectors.files.compressed_passages(snapshot),
            "default_mode": "knrm" if current_ranker(snapshot) else "hybrid",
            "ranker_queries": len(Training.read(snapshot).held_out_in),
            "bytes": _size_on_disk(core.folder),
            "format_version": snapshot.format_version(),
            "fields": fields_in(snapshot),
            "pending": snapshot.pending(),
            "roots": list(dict(snapshot.roots())),
        }


def merged_descriptions(each: Mapping[str | None, dict[str, Any]]) -> dict[str, Any]:
    """Counts are summed, fields and roots are joined, and the settings are the first index's."""
    parts = list(each.values())
    return {
        **parts[0],
        **{name: sum(part[name] for part in parts) for name in _SUMMED},
        "fields": merged_fields(part["fields"] for part in parts),
        "roots": list(dict.fromkeys(root for part in parts for root in part["roots"])),
        "indexes": dict(each),
    }


def fields_in(snapshot: Snapshot) -> Fields:
    return {field.name: {"type": field.type, "count": field.count} for field in snapshot.fields()}


def merged_fields(each: Iterable[Fields]) -> Fields:
    merged: Fields = {}
    for name, field in (item for fields in each for item in fields.items()):
        known = merged.get(name, field | {"count": 0})
        kinds = dict.fromkeys(f"{known['type']} or {field['type']}".split(" or "))
        merged[name] = {"type": " or ".join(kinds), "count": known["count"] + field["count"]}
    return dict(sorted(merged.items()))


def merged_values(each: Iterable[Iterable[FieldValue]]) -> list[FieldValue]:
    """A field's values in several indexes, the commonest first."""
    merged: dict[str, FieldValue] = {}
    for value in (value for values in each for value in values):
        known = merged.get(value.where)
        merged[value.where] = replace(known, count=known.count + value.count) if known else value
    return sorted(merged.values(), key=lambda value: -value.count)


def _size_on_disk(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a writer may be merging files
            size += path.stat().st_size if path.is_file() else 0
    return size
