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
    """Admits the documents of one pass. `given` holds every id whose stored document stays."""

    def __init__(self, writer: Writer, scan: Scan) -> None:
        self._writer, self._index, self._scan = writer, writer.index, scan
        self.given: set[str] = set()
        self.giving: set[str] = set()  # the files that have given a document with text
        self.emptied: dict[str, Entry] = {}  # stored documents whose files now hold no text
        self.empty: list[str] = []
        self.repeated: list[str] = []
        self.clashes: list[str] = []
        self._batch: dict[str, Incoming] = {}
        self._deferred: dict[str, Incoming] = {}  # a later one with the id may yet come
        self._claims: list[tuple[Incoming, str]] = []  # with the source that has the id now
        self._reading = ""  # the file in hand
        self._unstamped: set[str] = set()
        self._partial: set[str] = set()  # files with a document that is not kept as theirs
        self._repeated_before = set(writer.index.head.setting(Setting.REPEATED) or ())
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
            if item.id not in self.given and (has_moved or item.id in freed):
                self.given.add(item.id)
                self._note_text(item)
                items.append(item)
            elif (own := self._under_file_name(item, owner)) and not self._index.entries([own.id]):
                self.given.add(own.id)
                self._note_text(own)
                items.append(own)
            else:
                self._clash(item, owner)
        yield from in_batches((item.document for item in items), len(self._index.shards))
        self._deferred, self._claims = {}, []

    def finished_sources(self, again: Iterable[str] = ()) -> set[str]:
        """The files whose documents have all been written since the last call, and `again`."""
        held_back = (*self._deferred.values(), *(item for item, _ in self._claims))
        waiting = {self._reading, *(item.source for item in held_back)}
        finished, self._unstamped = self._unstamped - waiting, self._unstamped & waiting
        return finished.union(again) - self._partial

    def finish(self) -> None:
        repeated = (self._repeated_before - self.given) | set(self.repeated)
        if self._moves or repeated != self._repeated_before:
            settings = {Setting.MOVES: [], Setting.REPEATED: sorted(self._index.entries(repeated))}
            with self._writer.in_head() as transaction:
                transaction.set_all(settings)

    def _take_batch(self) -> list[Incoming]:
        if len(self._moves) != self._moves_saved:  # after a kill, no document would show them
            with self._writer.in_head() as transaction:
                transaction.set(Setting.MOVES, sorted(self._moves))
            self._moves_saved = len(self._moves)
        batch, self._batch = self._batch, {}
        return list(batch.values())

    def _admit(self, item: Incoming, stored: Entry | None) -> None:
        name = item.id
        if error := overlong_run_error(item.document):
            self.given.add(name)
            self._leave_out(item, error)
            return
        earlier = self._deferred.get(name) or self._batch.get(name)
        old = earlier if earlier and not is_blank(earlier.document) else stored
        is_unread = stored is not None and stored.source in self._scan.unchanged
        again = name in self.given or name in self.emptied or is_unread
        same = old is not None and item.has_text_of(old)
        if old and not same and item.source and not _is_same_file(item.source, old.source):
            self._contest(item, old.source)
            return
        self._note_text(item)
        if again:
            self.repeated.append(name)
        self.given.add(name)
        if old and same and item.source != old.source:
            if again or not item.source:
                self._partial.add(item.source)
                item = replace(item, document=replace(item.document, source=old.source))
            elif old.source:
                self._moves.add(_move(old.source, item.source))
        for waiting in (self._deferred, self.emptied):
            waiting.pop(name, None)
        if self._scan.corpus and stored and is_blank(item.document):
            # A failed sync or copy can empty every file, so these wait until all are counted.
            self._batch.pop(name, None)
            self.given.remove(name)
            self.emptied[name] = stored
        elif name in self._repeated_before and stored and stored.content_hash != item.content_hash:
            # Or each run would encode the earlier text, only to replace it again.
            self._batch.pop(name, None)
            self._deferred[name] = item
        else:
            self._batch[name] = item

    def _note_text(self, item: Incoming) -> None:
        if not is_blank(item.document):
            self.giving.add(item.source)
        elif self._writer.options.strict:
            place = f"{item.source}: " if item.source else ""
            raise InputError(f"{place}the document {item.id!r} is empty")
        else:
            self.empty.append(item.id)

    def _contest(self, item: Incoming, owner: str) -> None:
        """Queue or refuse a claim to another file's id, which must have moved or be removed."""
        corpus, prune = self._scan.corpus, self._writer.options.prune
        if (own := self._under_file_name(item, owner)) is not None:
            stored = self._index.entries([own.id]).get(own.id)
            is_owner_read = owner in self._scan.due and item.id not in self.given
            if stored or not is_owner_read:  # or else the record may be moving from that file
                self._admit(own, stored)
                return
        may_leave = corpus and prune is not False and corpus.covers(owner)
        if item.id not in self.given and owner and (may_leave or is_missing(owner)):
            self._claims.append((item, owner))
        else:
            self._clash(item, owner)

    def _under_file_name(self, item: Incoming, owner: str) -> Incoming | None:
        """Give a record the id `file#number`, if its number is one that another file counts too."""
        if (file := self._scan.due.get(item.source)) is None or not owner or is_missing(owner):
            return None
        prefix = file.settings.prefix
        if not (number := item.id.removeprefix(prefix)).isdecimal() or number == file.id:
            return None
        name = f"{prefix}{file.id}#{number}"
        self._scan.lengthened.setdefault(item.source, name)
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
    """Two paths without the ending that they share: the folder or file that was renamed."""
    before, after = PurePath(old), PurePath(new)
    while before.name and before.name == after.name:
        before, after = before.parent, after.parent
    return str(before), str(after)
