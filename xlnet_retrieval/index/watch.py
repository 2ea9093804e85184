"""Following an index's roots as their files change."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from xlnet_retrieval.corpus import Corpus, irds
from xlnet_retrieval.errors import InputError, LockedError, RetrievalError, StorageError
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.events import Events
from xlnet_retrieval.index.folder import require_whole
from xlnet_retrieval.index.ingest import finish, ingest
from xlnet_retrieval.index.roots import Remembered
from xlnet_retrieval.index.scan.changes import WatchState
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import AddOptions, StopWriting, Writer
from xlnet_retrieval.records import AddSummary
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.threads import in_background

logger = logging.getLogger(__name__)

RESCAN_SECONDS = 60.0  # for what gives no event: network drives, and the targets of links
BURST_SECONDS = 60.0  # removals that are closer together than this count as one
_RETRY_SECONDS, _POLL_SECONDS = 1.0, 0.1


def watch(
    current: Callable[[], IndexShards],
    stop: threading.Event,
    on_change: Callable[[AddSummary], object] | None = None,
    *,
    corpus: Corpus | None = None,
    options: AddOptions | None = None,
    on_skip: Callable[[InputError], object] = roots.log_skip,
) -> None:
    """Follow the roots of `corpus`, or else the remembered ones, until `stop` is set.

    `current` gives the index that is in the folder now, which may have been built anew.
    `on_change` is told of the first pass, and of each later one that changed something.
    `--prune` and `--force` hold for the first only. What goes wrong after the start is logged
    once, and tried again.
    """
    require_watchable(current(), corpus)
    options = options or AddOptions(prune=None)
    _Watcher(current, stop, on_change or _log_change, on_skip, corpus, options).run()


def require_watchable(index: IndexShards, corpus: Corpus | None = None) -> None:
    require_whole(index.folder)
    if index.head.store.read_only:
        raise StorageError(f"{index.folder} is read-only, so it cannot follow its files")
    if not _without_data_sets(_roots_of(corpus) if corpus else index.head.read(roots.remembered)):
        raise roots.no_roots(index.folder)


def _roots_of(corpus: Corpus | None) -> list[Remembered]:
    return list(map(Remembered.of, corpus.roots if corpus else ()))


def _without_data_sets(known: Sequence[Remembered]) -> list[Remembered]:
    return [root for root in known if irds.dataset_name(root.path) is None]


def _log_change(summary: AddSummary) -> None:
    for clash in summary.clashes:
        logger.warning("skipped %s", clash)
    counts = (summary.added, summary.replaced, len(summary.removed))
    logger.info("%d added, %d changed, %d removed.", *counts)


@dataclass
class _Watcher:
    """Stores text on the caller's thread and encodes on another, so no edit waits for the model."""

    current: Callable[[], IndexShards]
    stop: threading.Event
    on_change: Callable[[AddSummary], object]
    on_skip: Callable[[InputError], object]
    first_corpus: Corpus | None
    options: AddOptions

    def __post_init__(self) -> None:
        warn = partial(self._warn, "files")
        self.options = replace(self.options, progress=self._stop_if_asked, warn=warn)
        self._named, self._is_first = _roots_of(self.first_corpus), True
        self._state, self._events = WatchState(), Events()
        self._ended, self._stored = threading.Event(), threading.Event()
        self._warned: dict[str, set[str]] = {}  # by topic, the warnings that still hold
        self._last_loss = 0.0

    def run(self) -> None:
        encoding = in_background(self._encode)
        try:
            with suppress(StopWriting):
                while not (self.stop.is_set() or encoding.done()):
                    pause = RESCAN_SECONDS if self._try("text", self._sync) else _RETRY_SECONDS
                    until = time.monotonic() + pause
                    while time.monotonic() < until and not self._events.wait(_POLL_SECONDS):
                        self._stop_if_asked()
        finally:
            self._ended.set()
            self._stored.set()
            self._events.close()
            encoding.result()

    def _stop_if_asked(self, *_: float) -> None:
        if self.stop.is_set() or self._ended.is_set():
            raise StopWriting

    def _is_quiet(self) -> bool:
        return time.monotonic() - self._last_loss >= BURST_SECONDS

    def _sync(self) -> None:
        index, state = self.current(), self._state
        state.touched = {*state.touched, *self._events.take()}
        known = _without_data_sets(self._named or index.head.read(roots.remembered))
        corpus = self.first_corpus or roots.corpus_at(index, known, self.on_skip)
        self._events.follow(known, corpus.plan.listing.folders)
        if self._is_quiet() and not state.is_refusing:
            state.lost.clear()
        lost = state.lost.total()
        try:
            summary = ingest(index, corpus, self.options, state)
        finally:
            if state.lost.total() != lost:
                self._last_loss = time.monotonic()
            self._stored.set()
        if summary.removed and state.clashing:  # an id that they want may now be free
            self._events.add(state.clashing)
            state.clashing = set()
        if self._is_first or any(
            (summary.added, summary.replaced, summary.removed, summary.clashes)
        ):
            self.options = replace(self.options, prune=None, force=False)
            if self.first_corpus:  # it may be out of date, after a wait for the lock
                self._events.add([])
            self._is_first, self.first_corpus = False, None
            self.on_change(summary)

    def _encode(self) -> None:
        def step() -> None:
            with Writer.open(self.current(), self.options, is_watching=True) as writer:
                # Erasing rewrites the index, so it waits until no more files are going.
                finish(writer, erase=self._is_quiet())

        with suppress(StopWriting):
            is_done = True
            while True:
                self._stored.wait(None if is_done else _RETRY_SECONDS)
                self._stored.clear()
                self._stop_if_asked()
                is_done = self._try("vectors", step)

    def _try(self, topic: str, step: Callable[[], None]) -> bool:
        """Run a step, and return false if it should soon be tried again."""
        try:
            step()
        except (LockedError, ChangedError):
            return False
        except RetrievalError as error:  # such as a full disk: the next event or rescan retries
            self._warn(topic, [str(error)])
        else:
            self._warn(topic, [])
        return True

    def _warn(self, topic: str, messages: list[str]) -> None:
        for message in messages:
            if message not in self._warned.get(topic, ()):
                logger.warning("%s", message)
        self._warned[topic] = set(messages)
