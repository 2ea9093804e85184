"""Which files of a corpus need reading, and the stamps that spare the others next time."""

import json
import logging
import time
from collections.abc import Collection, Container
from dataclasses import dataclass, field, replace
from functools import lru_cache

from xlnet_retrieval.corpus.corpus import Corpus, replanned
from xlnet_retrieval.corpus.discovery import Skipped
from xlnet_retrieval.corpus.formats.registry import reader_version
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.names import Names
from xlnet_retrieval.storage.snapshot import Snapshot, SourceStamp
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)

# The steps of file times, in seconds: the system's tick, or FAT's where they are whole seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0


@dataclass
class Sightings:
    """What a watcher knows beyond the stamps."""

    touched: Collection[str] = ()  # paths that have changed, whatever their size and time say
    tried: dict[str, object] = field(default_factory=dict)  # bad files, as they were when reported
    clashing: set[str] = field(default_factory=set)  # files that want an id which another has
    lost: int = 0  # documents that it has just removed


class Changes:
    """A corpus beside the index. `corpus` is what must be read, under the names and settings due.

    `unread` counts the documents of each file that is passed over as unchanged. `stamps` are of
    the other files as they were before reading, so that an edit meanwhile shows as a change.
    """

    def __init__(self, snapshot: Snapshot, corpus: Corpus, sightings: Sightings | None) -> None:
        self.is_whole = corpus.plan.narrowing is None  # or the index holds only some of it
        self.held = snapshot.sources()
        self.unread: dict[str, int] = {}
        self._tried: dict[str, object] = {}
        self._sightings, self._names = sightings, Names(snapshot, corpus)
        self.lengthened = self._names.lengthened
        known = roots.merged(roots.remembered(snapshot), corpus.roots)
        stored = snapshot.source_stamps() if self.is_whole else {}
        # A touch is no reason to report a `Skipped` again: it may be the log that reports go to.
        touched = sightings.touched if sightings else ()
        for path in touched:
            stored.pop(path, None)

        due: list[Source | Skipped] = []
        for file in roots.with_settings(corpus.plan.files, known):
            if isinstance(file, Skipped):
                due += [file] * self._is_news(str(file.path), str(file.error))
            elif file.modified is None:  # standard input, or a data set
                due.append(file)
            elif stored.get(file.resolved) == (stamp := _stamp(file := _as_now(file))):
                self.unread[file.resolved] = self.held.get(file.resolved, 0)
            elif self._is_news(file.resolved, stamp) or file.resolved in touched:
                due.append(self._names.named(file))
        _say_inherited(due, corpus)
        self.corpus = replanned(corpus, files=due)
        self.stamps = _settled(due) if self.is_whole else {}
        for file in due:
            if isinstance(file, Source) and file.resolved not in self.stamps:
                self._tried.pop(file.resolved, None)

    def note_tried(self) -> None:
        """After the pass, tell a watcher which bad files it need not read or report again."""
        if self._sightings:
            self._sightings.tried, self._sightings.touched = self._tried, ()

    def remember_new_roots(self, transaction: Transaction) -> None:
        """Call it once a file has been read, or a mistyped option would be remembered."""
        if self.is_whole:
            known = roots.remembered(transaction)
            paths = {root.resolved for root in known}
            named = [root for root in self.corpus.roots if root.resolved not in paths]
            roots.remember(transaction, roots.merged(known, named))

    def remember_options(self, transaction: Transaction, giving: Container[str]) -> None:
        """Give known roots this pass's options, unless a stored file cannot be read with them.

        `giving` has the files from which the pass got documents.
        """
        known = roots.remembered(transaction)
        if not self.is_whole or (wanted := roots.merged(known, self.corpus.roots)) == known:
            return
        failed = self.stamps.keys() - self.corpus.whole_sources - self.unread.keys()
        if lost := sorted(s for s in failed if s in self.held and s not in giving):
            logger.warning("These options are not remembered, since %s was not read", lost[0])
        else:
            roots.remember(transaction, wanted)

    def _is_news(self, path: str, state: object) -> bool:
        self._tried[path] = state
        return not self._sightings or self._sightings.tried.get(path) != state


def _as_now(file: Source) -> Source:
    """Look at a file again, since a program may keep a corpus long after it was listed."""
    try:
        status = file.path.stat()
    except OSError:  # it matches no stamp, and its reader will say why
        return replace(file, modified=0.0, size=0)
    if (status.st_size, status.st_mtime) == (file.size, file.modified):
        return file
    return replace(file, size=status.st_size, modified=status.st_mtime)


def _say_inherited(files: list[Source | Skipped], corpus: Corpus) -> None:
    given = {root.resolved: root.settings for root in corpus.roots}
    for file in files:
        if isinstance(file, Source) and file.settings != given.get(file.root, file.settings):
            options = file.settings.to_json().items()
            spelled = ", ".join(f"{name.replace('_', ' ')} {value!r}" for name, value in options)
            logger.info("Reading files such as %s as before, with %s", file.path, spelled)
            return


def _stamp(file: Source) -> tuple[int, float, str]:
    assert file.modified is not None
    return (
        file.size,
        file.modified,
        _reader(file.format, reader_version(file.format), file.settings),
    )


@lru_cache(maxsize=256)
def _reader(format: str, version: int, settings: Settings) -> str:
    options = settings.to_json()
    return f"{format} {version} {json.dumps(options) if options else ''}".strip()


def _settled(files: list[Source | Skipped]) -> dict[str, SourceStamp]:
    """Stamp the files in which an edit from now on would show.

    One made in the tick of a file's time leaves that as it is. A fine tick is waited out.
    """
    stamps = [
        SourceStamp(file.resolved, *_stamp(file))
        for file in files
        if isinstance(file, Source) and file.modified is not None
    ]
    now = time.time()
    if any(abs(now - stamp.modified) < _FINE_TICK for stamp in stamps):
        time.sleep(2 * _FINE_TICK)
    return {s.path: s for s in stamps if s.modified % 1 or abs(now - s.modified) > _COARSE_TICK}
