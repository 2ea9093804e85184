"""Looking for damage in the store and in the word index. Each fault is one sentence."""

import json
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import tantivy

from xlnet_retrieval.storage.lexical.bm25 import InvertedIndex
from xlnet_retrieval.storage.lexical.files import STATE_FILE, UNREADABLE, State, unit_starts
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.transaction import content_hash

_FOOTER = struct.Struct("<II")  # the length of the JSON before it, and a magic number
_LONGEST_FOOTER = 50_000
_READ_BYTES = 1 << 20


def store_errors(snapshot: Snapshot, width: int) -> Iterator[str]:
    if complaints := snapshot.integrity_errors():
        remedy = "Restore a copy, or index the corpus into a new folder."
        yield f"The store is damaged ({complaints[0]}). {remedy}"
        return
    for entry in snapshot.entries_after(Watermark()):
        if not _is_whole(snapshot, entry, width):
            yield f"The document {entry.id!r} is damaged. Delete it, then index it again."


def _is_whole(snapshot: Snapshot, entry: Entry, width: int) -> bool:
    try:
        document, encoded = snapshot.document(entry), snapshot.encoded(entry)
    except (TypeError, ValueError, IndexError, sqlite3.DatabaseError):  # a row is missing or junk
        return False
    bounds = encoded.offsets
    return bool(
        content_hash(document) == entry.content_hash
        and (encoded.vector.shape, encoded.vectors.shape) == ((width,), (entry.passages, width))
        and (len(encoded.codes), encoded.tokens) == (entry.passages, snapshot.tokens(entry))
        and bounds.shape == (entry.passages, 2)
        and 0 <= bounds.min() <= bounds.max() <= len(document.text)
    )


def inverted_file_errors(folder: Path, snapshot: Snapshot) -> Iterator[str]:
    """Files that are merely behind the store are sound. The caller keeps them from changing."""
    try:
        state = State.read(folder)
    except UNREADABLE:
        if snapshot.watermark() != Watermark():
            yield f"{folder / STATE_FILE} is missing or damaged."
        return
    if not state.precedes(State.of(snapshot)):
        yield f"{folder} belongs to another index, or to a later state of this one."
        return
    for level in state.folders(folder):
        try:
            segments = json.loads((level / "meta.json").read_bytes())["segments"]
            for name in (segment["segment_id"].replace("-", "") for segment in segments):
                # Files that an interrupted commit began are not in use, and may be cut short.
                unused = set(level.glob(f"{name}.*.del")) - _deletion_files(level, segments)
                for path in sorted(set(level.glob(f"{name}.*")) - unused):
                    if not _matches_checksum(path):
                        raise ValueError(f"{path.name} fails its checksum")
            tantivy.Index.open(str(level))
        except UNREADABLE as error:
            cause = str(error).partition("\n")[0][:200]
            yield f"{level} is missing or damaged ({cause})."


def _deletion_files(level: Path, segments: list[dict]) -> set[Path]:
    return {
        level / f"{segment['segment_id'].replace('-', '')}.{segment['deletes']['opstamp']}.del"
        for segment in segments
        if segment["deletes"]
    }


def _matches_checksum(path: Path) -> bool:
    """tantivy ends each file with the CRC-32 of the rest, but its Python API never checks it."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - _LONGEST_FOOTER))
        tail = file.read()
        try:
            length, _ = _FOOTER.unpack(tail[-_FOOTER.size :])
            recorded = json.loads(tail[-_FOOTER.size - length : -_FOOTER.size])["crc"]
        except (struct.error, *UNREADABLE):
            return False
        file.seek(0)
        checksum, body = 0, size - _FOOTER.size - length
        for start in range(0, body, _READ_BYTES):
            checksum = zlib.crc32(file.read(min(_READ_BYTES, body - start)), checksum)
    return bool(checksum == recorded)


def inverted_index_errors(inverted: InvertedIndex, snapshot: Snapshot) -> Iterator[str]:
    """Each size of unit must be there as often as the stored documents call for, and no other."""
    numbers, expected = [], [0] * len(inverted)
    for entry in snapshot.entries_after(Watermark()):
        numbers.append(entry.number)
        for level, (_, firsts) in enumerate(unit_starts(entry.passages)):
            expected[level] += len(firsts)
    for name, bm25, count in zip(InvertedIndex._fields, inverted, expected, strict=True):
        if not len(bm25) == bm25.count_within(numbers) == count:
            yield f"The word index of {name} does not hold what the store does."
