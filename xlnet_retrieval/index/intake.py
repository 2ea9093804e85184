"""Which of the documents given to `add` may be written, and when: ids that come twice or clash."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Self

from xlnet_retrieval.corpus.roots import is_missing
from xlnet_retrieval.encoder.plan import overlong_run_error
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.sync import Pruning
from xlnet_retrieval.records import AddSummary, Document, is_blank
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, content_hash, flat_hash
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.transaction import Transaction, metadata_json


@dataclass(frozen=True)
class Incoming:
    document: Document
    metadata: str
    content_hash: bytes

    @classmethod
    def of(cls, document: object, number: int) -> Self:
        if not isinstance(document, Document):
            raise InputError(
                f"item {number} is {type(document).__name__}; "
                "give Document(id=..., text=...) objects"
            )
        return cls(document, metadata_json(document), content_hash(document))

    @property
    def source(self) -> str:
        return self.document.source

    @property
    def characters(self) -> int:
        return len(self.document.title) + len(self.document.text)

    def has_text_of(self, other: "Incoming | Entry") -> bool:
        """Whether it is the same document, even if `other` was stored without its sections."""
        if other.content_hash == self.content_hash:
            return True
        sections = self.document.sections
        return bool(sections) and other.content_hash == flat_hash(self.document)


class Intake:
    """`batch` holds the documents to write next, by id. `given` holds every id admitted."""

    def __init__(
        self,
        store: Store,
        summary: AddSummary,
        pruning: Pruning | None,
        strict: bool,
        unread: Container[str],
    ) -> None:
        self._unread = unread  # unchanged files, whose documents count as given
        self._store, self._summary, self._pruning, self._strict = store, summary, pruning, strict
        self.batch: dict[str, Incoming] = {}
        self.given: set[str] = set()
        self.partial_sources: set[str] = set()  # files with a document that is not kept as theirs
        self.clashing: set[str] = set()  # those of them with an id that belongs to another
        self._drafts: dict[str, Incoming] = {}  # a later document with the id may yet come
        self._emptied: dict[str, tuple[Incoming, Entry]] = {}  # with what each would remove
        self._claims: list[tuple[Incoming, str]] = []  # with the source that has the id now
        with store.snapshot() as snapshot:
            self._repeated_before = set(snapshot.setting(Setting.REPEATED) or ())
            self.moves = {tuple(move) for move in snapshot.setting(Setting.MOVES) or ()}
        self._moves_saved = len(self.moves)

    def admit(self, item: Incoming) -> None:
        name = item.document.id
        if error := overlong_run_error(item.document):
            self.given.add(name)  # so that pruning keeps what was stored for it
            self._leave_out(item, error)
            return
        with self._store.snapshot() as snapshot:
            stored = snapshot.entry(name)
        earlier = self._drafts.get(name) or self.batch.get(name)
        old = earlier if earlier and not is_blank(earlier.document) else stored
        again = name in self.given or (stored is not None and stored.source in self._unread)
        same = old is not None and item.has_text_of(old)
        if old and not same and item.source and item.source != old.source:
            self._contest(item, old.source)
            return
        if is_blank(item.document):
            self._report_empty(item)
        if again:
            self._summary.repeated.append(name)
        self.given.add(name)
        if old and same and item.source != old.source:
            if again or not item.source:
                self.partial_sources.add(item.source)
                item = replace(item, document=replace(item.document, source=old.source))
            elif old.source:
                self.moves.add(_move(old.source, item.source))
        self._drafts.pop(name, None)
        self._emptied.pop(name, None)
        if self._pruning and stored and is_blank(item.document):
            # A failed sync or copy can empty every file, so these wait until all are counted.
            self.batch.pop(name, None)
            self._emptied[name] = (item, stored)
        elif name in self._repeated_before and stored and stored.content_hash != item.content_hash:
            # Or each run would encode the earlier text, only to replace it again.
            self.batch.pop(name, None)
            self._drafts[name] = item
        else:
            self.batch[name] = item

    def _report_empty(self, item: Incoming) -> None:
        if self._strict:
            place = f"{item.source}: " if item.source else ""
            raise InputError(f"{place}the document {item.document.id!r} is empty")
        self._summary.empty.append(item.document.id)

    def emptied(self) -> list[Entry]:
        """The stored documents whose files now hold no text."""
        return [entry for _, entry in self._emptied.values()]

    def claimed(self) -> set[str]:
        """The ids that documents from other files are waiting for."""
        return {item.document.id for item, _ in self._claims}

    def waiting_sources(self) -> set[str]:
        """The files with a document that is held back until all has been read."""
        waiting = [*self._drafts.values(), *(pair[0] for pair in self._emptied.values())]
        return {item.source for item in (*waiting, *(pair[0] for pair in self._claims))}

    def held_back(self, stale: Container[str]) -> Iterator[Incoming]:
        """What can be written now that all has been read, given the ids that pruning frees."""
        yield from self._drafts.values()
        yield from (item for item, _ in self._emptied.values())
        for item, owner in self._claims:
            name = item.document.id
            moved = _move(owner, item.source) in self.moves and is_missing(owner)
            if name not in self.given and (moved or name in stale):
                self.given.add(name)
                if is_blank(item.document):
                    self._report_empty(item)
                yield item
            else:
                self._clash(item, owner)

    def save_moves(self, transaction: Transaction) -> None:
        """Store the moves seen so far. After a kill, the documents would no longer show them."""
        if len(self.moves) != self._moves_saved:
            transaction.set(Setting.MOVES, sorted(self.moves))
            self._moves_saved = len(self.moves)

    def finish(self, transaction: Transaction) -> None:
        if self.moves:
            transaction.set(Setting.MOVES, [])
        repeated = (self._repeated_before - self.given) | set(self._summary.repeated)
        if repeated != self._repeated_before:
            transaction.set(Setting.REPEATED, sorted(filter(transaction.entry, repeated)))

    def _contest(self, item: Incoming, owner: str) -> None:
        """Queue or refuse a claim to another file's id, which must have moved or be pruned."""
        pruned = self._pruning is not None and self._pruning.covers(owner)
        if item.document.id not in self.given and owner and (pruned or is_missing(owner)):
            self._claims.append((item, owner))
        else:
            self._clash(item, owner)

    def _clash(self, item: Incoming, owner: str) -> None:
        message = (
            f"{item.source}: the id {item.document.id!r} already belongs to "
            f"{owner or 'a document added from Python'}. Delete that one first, "
            "give this one another id, or add --prefix."
        )
        self.clashing.add(item.source)
        self._leave_out(item, InputError(message, path=item.source))

    def _leave_out(self, item: Incoming, error: InputError) -> None:
        if self._strict:
            raise error
        self.partial_sources.add(item.source)
        self._summary.clashes.append(str(error))


def _move(old: str, new: str) -> tuple[str, str]:
    """Two paths without the ending that they share: the folder or file that was renamed."""
    before, after = PurePath(old), PurePath(new)
    while before.name and before.name == after.name:
        before, after = before.parent, after.parent
    return str(before), str(after)
