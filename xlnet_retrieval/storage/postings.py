"""Keeping the tantivy indexes level with the store, from which they are derived.

BM25's statistics are those of one index, so each size of unit has its own: whole documents,
windows of several passages, and single passages.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import tantivy

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.folders import replace_text, writing
from xlnet_retrieval.storage.analysis import analyzer, normalise
from xlnet_retrieval.storage.bm25 import SCHEMA, TOKENIZER, Bm25, Lexicon
from xlnet_retrieval.storage.snapshot import Entry, Mark, Snapshot

logger = logging.getLogger(__name__)

# Raise it when units or analysis change: older files are then rebuilt.
VERSION = 1
WINDOW_PASSAGES, WINDOW_STRIDE = 8, 4
_STATE = "state.json"
_WRITER_HEAP = 32_000_000


def catch_up(folder: Path, snapshot: Snapshot, index_id: str) -> Lexicon:
    """Bring the files in `folder` to `snapshot`. The caller keeps others from doing so too."""
    mark, identity = snapshot.mark(), {"version": VERSION, "index": index_id}
    with writing(folder):
        try:
            state = json.loads((folder / _STATE).read_bytes())
            seen = Mark(*state.pop("mark"))
            if state != identity or seen.document > mark.document or seen.deletion > mark.deletion:
                raise ValueError("derived from another store, or in another way")
            indexes = [tantivy.Index.open(str(folder / level)) for level in Lexicon._fields]
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            if (folder / _STATE).exists():
                logger.info("Rebuilding %s from the stored text", folder)
            seen, indexes = Mark(), _start_anew(folder)
            replace_text(folder / _STATE, json.dumps({**identity, "mark": seen}))
        try:
            for index in indexes:
                index.register_tokenizer(TOKENIZER, analyzer())
                index.config_reader("manual")
            if seen != mark:
                _replay(indexes, snapshot, seen)
                replace_text(folder / _STATE, json.dumps({**identity, "mark": mark}))
            return Lexicon(*(Bm25(index.searcher()) for index in indexes))
        except ValueError as error:  # all of tantivy's faults, a full disk among them
            raise StorageError(
                f"{folder}: {error}. The documents are safe. If the disk is not full, "
                "delete this folder and it will be rebuilt."
            ) from error


def _start_anew(folder: Path) -> list[tantivy.Index]:
    (folder / _STATE).unlink(missing_ok=True)
    for level in Lexicon._fields:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder / level)
        (folder / level).mkdir(parents=True)
    return [tantivy.Index(SCHEMA, str(folder / level)) for level in Lexicon._fields]


def _replay(indexes: list[tantivy.Index], snapshot: Snapshot, seen: Mark) -> None:
    """Harmless to repeat, since whatever an interrupted replay added is deleted first."""
    writers = [index.writer(_WRITER_HEAP, num_threads=1) for index in indexes]
    try:
        unseen = tantivy.Query.range_query(
            SCHEMA, "document", tantivy.FieldType.Integer, lower_bound=seen.document + 1
        )
        deleted = tantivy.Query.term_set_query(SCHEMA, "document", snapshot.deletions_after(seen))
        for writer in writers:
            writer.delete_documents_by_query(unseen)
            writer.delete_documents_by_query(deleted)
        for entry in snapshot.entries_after(seen):
            for level, passage, text in _units(snapshot, entry):
                unit = tantivy.Document()
                unit.add_integer("document", entry.number)
                unit.add_integer("passage", passage)
                unit.add_text("text", normalise(text))
                writers[level].add_document(unit)
        for writer in writers:
            writer.commit()
    finally:
        for writer in writers:
            writer.wait_merging_threads()  # also what frees tantivy's lock
    for index in indexes:
        index.reload()


def _units(snapshot: Snapshot, entry: Entry) -> Iterator[tuple[int, int, str]]:
    """(place in `Lexicon`, first passage, text). The title opens the first unit of each size."""
    text, offsets = snapshot.text(entry), snapshot.offsets(entry.passage_numbers)
    sizes = ((len(offsets), 1), (WINDOW_PASSAGES, WINDOW_STRIDE), (1, 1))
    for level, (size, stride) in enumerate(sizes):
        last = max(0, len(offsets) - size)
        for first in (*range(0, last, stride), last):
            span = text[offsets[first][0] : offsets[min(first + size, len(offsets)) - 1][1]]
            yield level, entry.first_passage + first, span if first else f"{entry.title}\n{span}"
