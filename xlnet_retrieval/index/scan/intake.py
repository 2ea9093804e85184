"""While reading: which documents may be written, and when. Ids may come twice, or clash."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from xlnet_retrieval.corpus.roots import is_missing, path_of, source_name
from xlnet_retrieval.encoder.plan import overlong_run_error
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.scan.changes import Scan
from xlnet_retrieval.index.writer import Incoming, Writer, in_batches
from xlnet_retrieval.records import is_blank
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry


class Intake:
    """Admits the documents of one pass, and holds some back until all have been read.

    A document that wants another file's id is a claim. It gets the id if that file has moved or
    gives it up, and is otherwise a clash, which is left out.
    """

    def __init__(self, writer: Writer, scan: Scan) -> None:
        self._writer, self._index, self._scan = writer, writer.index, scan
        self.given: set[str] = set()  # the ids that came, and so are not removed
        self.sources_with_text: set[str] = set()
        self.emptied: dict[str, Entry] = {}  # stored documents whose files now hold no text
        self.empty: list[str] = []
        self.repeated: list[str] = []
        self.clashes: list[str] = []
        self._batch: dict[str, Incoming] = {}
        self._deferred: dict[str, Incoming] = {}  # in case their ids come twice again
        self._claims: list[tuple[Incoming, str]] = []  # with the source that has the id now
        self._reading = ""  # the file that is being read
        self._unstamped: set[str] = set()
        self._partial: set[str] = set()  # files that are not stored whole, and get no stamp
        self._repeated_before = set(writer.index.head.setting(Setting.REPEATED) or ())
        # The (old, new) paths that unchanged documents have shown to be renamed.
        self._moves = set(map(tuple, writer.index.head.setting(Setting.MOVES) or ()))
        self._moves_saved = len(self._moves)

    def admit(self, batches: Iterable[list[Incoming]]) -> Iterator[list[Incoming]]:
        """Yield what to write of each batch. It must be written before the next is asked for."""
        for batch in batches:
            stored = self._index.entries({item.id for item in batch})
            try:
                for item in batch:
                    self._reading = item.source
                    self._unstamped.add(item.source)
                    if not self._scan.is_deleted(item):
                        self._admit(item, stored.get(item.id))
            except InputError:
                yield self._take_batch()  # what came before a bad document is kept
                raise
            yield self._take_batch()
        self._reading = ""

    def claimed(self) -> set[str]:
        """The ids that documents from other files are waiting for."""
        return {item.id for item, _ in self._claims}

    def held_back(self, leaving: Sequence[Entry]) -> Iterator[list[Incoming]]:
        """Yield what can be written now that all has been read, given the documents that leave."""
        freed, items = {entry.id for entry in leaving}, list(self._deferred.values())
        for item, owner in self._claims:
            has_moved = _move(owner, item.source) in self._moves and is_missing(owner)
            if item.id in self.given or not (has_moved or item.id in freed):
                own = self._under_file_name(item, owner)
                if own is None or self._index.entries([own.id]):
                    self._clash(item, owner)
                    continue
                item = own
            self.given.add(item.id)
            self._note_text(item)
            items.append(item)
        yield from in_batches((item.document for item in items), len(self._index.shards))
        self._deferred, self._claims = {}, []

    def finished_sources(self, again: Iterable[str] = ()) -> set[str]:
        """Return the files that have been written whole since the last call, plus `again`."""
        held_back = (*self._deferred.values(), *(item for item, _ in self._claims))
        waiting = {self._reading, *(item.source for item in held_back)}
        finished, self._unstamped = self._unstamped - waiting, self._unstamped & waiting
        return finished.union(again) - self._partial

    def finish(self) -> None:
        """Remember which ids came twice, and forget the moves."""
        repeated = (self._repeated_before - self.given) | set(self.repeated)
        if self._moves or repeated != self._repeated_before:
            settings = {Setting.MOVES: [], Setting.REPEATED: sorted(self._index.entries(repeated))}
            with self._writer.in_head() as transaction:
                transaction.set_all(settings)

    def _take_batch(self) -> list[Incoming]:
        if len(self._moves) != self._moves_saved:  # a rerun after a kill could not see them again
            with self._writer.in_head() as transaction:
                transaction.set(Setting.MOVES, sorted(self._moves))
            self._moves_saved = len(self._moves)
        batch, self._batch = self._batch, {}
        return list(batch.values())

    def _admit(self, item: Incoming, stored: Entry | None) -> None:
        if error := overlong_run_error(item.document):
            self.given.add(item.id)
            self._leave_out(item, error)
            return
        earlier = self._deferred.get(item.id) or self._batch.get(item.id)
        old = earlier if earlier and not is_blank(earlier.document) else stored
        is_same = old is not None and item.has_text_of(old)
        if old and not is_same and item.source and not _is_same_file(item.source, old.source):
            self._claim(item, old.source)
            return
        self._note_text(item)
        is_in_unread_file = stored is not None and stored.source in self._scan.unchanged
        if is_repeat := item.id in self.given or item.id in self.emptied or is_in_unread_file:
            self.repeated.append(item.id)
        if old and is_same and item.source != old.source:
            if is_repeat or not item.source:  # a copy: the document stays with its first file
                self._partial.add(item.source)
                item = replace(item, document=replace(item.document, source=old.source))
            elif old.source:
                self._moves.add(_move(old.source, item.source))
        self._queue(item, stored)

    def _queue(self, item: Incoming, stored: Entry | None) -> None:
        """Put a document in the batch, or hold it back. It replaces an earlier one with its id."""
        id = item.id
        self.given.add(id)
        self._deferred.pop(id, None)
        self.emptied.pop(id, None)
        if self._scan.corpus and stored and is_blank(item.document):
            # A failed copy can empty every file, so these are counted before any is removed.
            self._batch.pop(id, None)
            self.given.remove(id)
            self.emptied[id] = stored
        elif id in self._repeated_before and stored and stored.content_hash != item.content_hash:
            # Or each pass would store the id's first text, only to replace it with the second.
            self._batch.pop(id, None)
            self._deferred[id] = item
        else:
            self._batch[id] = item

    def _note_text(self, item: Incoming) -> None:
        if not is_blank(item.document):
            self.sources_with_text.add(item.source)
        elif self._writer.options.strict:
            place = f"{item.source}: " if item.source else ""
            raise InputError(f"{place}the document {item.id!r} is empty")
        else:
            self.empty.append(item.id)

    def _claim(self, item: Incoming, owner: str) -> None:
        """Rename, hold back or refuse a document whose id belongs to the file `owner`."""
        corpus, prune = self._scan.corpus, self._writer.options.prune
        if (own := self._under_file_name(item, owner)) is not None:
            stored = self._index.entries([own.id]).get(own.id)
            may_be_moving = owner in self._scan.due and item.id not in self.given
            if stored or not may_be_moving:
                self._admit(own, stored)
                return
        may_leave = corpus and prune is not False and corpus.covers(owner)
        if item.id not in self.given and owner and (may_leave or is_missing(owner)):
            self._claims.append((item, owner))
        else:
            self._clash(item, owner)

    def _under_file_name(self, item: Incoming, owner: str) -> Incoming | None:
        """Give a record the id `file#number`, if its id is a number that another file has too."""
        if (file := self._scan.due.get(item.source)) is None or not owner or is_missing(owner):
            return None
        prefix = file.settings.prefix
        if not (number := item.id.removeprefix(prefix)).isdecimal() or number == file.id:
            return None
        name = f"{prefix}{file.id}#{number}"
        self._scan.renamed.setdefault(item.source, name)
        return replace(item, document=replace(item.document, id=name))

    def _clash(self, item: Incoming, owner: str) -> None:
        message = (
            f"{item.source}: the id {item.id!r} already belongs to "
            f"{owner or 'a document added from Python'}. Delete that one first, "
            "give this one another id, or add --prefix."
        )
        self._scan.state.clashing.add(item.source)
        self._leave_out(item, InputError(message, path=item.source))

    def _leave_out(self, item: Incoming, error: InputError) -> None:
        if self._writer.options.strict:
            raise error
        self._partial.add(item.source)
        self.clashes.append(str(error))


def _is_same_file(source: str, stored: str) -> bool:
    """Whether two sources are one file. Format 2 stored a link's target, and not the link."""
    return source == stored or source_name(os.path.realpath(path_of(source))) == stored


def _move(old: str, new: str) -> tuple[str, str]:
    """Strip the ending that two paths share, which leaves the folder or file that was renamed."""
    before, after = PurePath(old), PurePath(new)
    while before.name and before.name == after.name:
        before, after = before.parent, after.parent
    return str(before), str(after)
