"""Following an index's roots as their files change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.roots import is_visible, is_within, path_of, source_name
from xlnet_retrieval.errors import InputError, LockedError, RetrievalError, StorageError
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.background import in_background
from xlnet_retrieval.index.changes import Sightings
from xlnet_retrieval.index.folder import index_command, require_whole
from xlnet_retrieval.index.ingest import AddOptions, Ingest
from xlnet_retrieval.index.roots import Remembered
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.sync import MassRemovalError
from xlnet_retrieval.records import AddSummary

logger = logging.getLogger(__name__)

RESCAN_SECONDS = 60.0  # for what gives no event: network drives, and the targets of links
BURST_SECONDS = 60.0  # removals with no longer pause between them count as one
_RETRY_SECONDS, _POLL_SECONDS = 1.0, 0.1
_QUIET_MILLISECONDS, _MOST_MILLISECONDS = 100, 800  # for which events are gathered


class _Stopped(BaseException):
    pass


def watch(
    current: Callable[[], Shard],
    stop: threading.Event,
    on_change: Callable[[AddSummary], object] | None = None,
    *,
    named: Sequence[Remembered] | None = None,
    options: AddOptions | None = None,
    on_skip: Callable[[InputError], object] = roots.log_skip,
) -> None:
    """Follow the `named` roots, or else the remembered ones, until `stop` is set.

    `current` gives the index that is in the folder now, which may have been built anew.
    `on_change` is told of the first pass, and of each later one that changed something.
    `options.force` holds for the first only. What goes wrong after the start is logged once, and
    tried again.
    """
    require_watchable(current(), named)
    _Watcher(current, stop, on_change or _log_change, on_skip, named, options or AddOptions()).run()


def require_watchable(core: Shard, named: Sequence[Remembered] | None = None) -> None:
    require_whole(core.folder)
    if core.store.read_only:
        raise StorageError(f"{core.folder} is read-only, so it cannot follow its files")
    with core.store.snapshot() as snapshot:
        if not _local(roots.remembered(snapshot) if named is None else named):
            raise roots.no_roots(core.folder)


def _local(known: Sequence[Remembered]) -> list[Remembered]:
    return [root for root in known if irds.dataset_name(root.path) is None]


def _log_change(summary: AddSummary) -> None:
    for clash in summary.clashes:
        logger.warning("skipped %s", clash)
    counts = (summary.added, summary.replaced, len(summary.removed))
    logger.info("%d added, %d changed, %d removed.", *counts)


class _Watcher:
    """Stores words on the caller's thread, and encodes on another, so that no edit waits for it."""

    def __init__(
        self,
        current: Callable[[], Shard],
        stop: threading.Event,
        on_change: Callable[[AddSummary], object],
        on_skip: Callable[[InputError], object],
        named: Sequence[Remembered] | None,
        options: AddOptions,
    ) -> None:
        self._current, self._stop, self._on_change, self._named = current, stop, on_change, named
        self._on_skip, self._sightings, self._is_first = on_skip, Sightings(), True
        self._options = replace(
            options, progress=self._go_on, prune=True, sightings=self._sightings
        )
        self._events = _Events(current().folder)
        self._ended, self._stored = threading.Event(), threading.Event()
        self._said: dict[str, set[str]] = {}  # by topic, the warnings that still hold
        self._last_loss = 0.0

    def run(self) -> None:
        encoding = in_background(self._encode)
        try:
            with suppress(_Stopped):
                while not (self._stop.is_set() or encoding.done()):
                    pause = RESCAN_SECONDS if self._try("words", self._sync) else _RETRY_SECONDS
                    until = time.monotonic() + pause
                    while time.monotonic() < until and not self._events.wait(_POLL_SECONDS):
                        self._go_on()
        finally:
            self._ended.set()
            self._stored.set()
            self._events.close()
            encoding.result()

    def _go_on(self, *_: float) -> None:
        if self._stop.is_set() or self._ended.is_set():
            raise _Stopped

    def _sync(self) -> None:
        core, sightings = self._current(), self._sightings
        with core.store.snapshot() as snapshot:
            known = _local(roots.remembered(snapshot) if self._named is None else self._named)
            sightings.touched = {*sightings.touched, *self._events.take()}
            self._events.follow(known)  # before the listing, so that no change falls between
            corpus = roots.corpus_at(known, snapshot, self._on_skip)
        options = replace(self._options, force=self._options.force and self._is_first)
        self._warn("roots", *([] if options.force else roots.doubts(corpus, core.folder)))
        if time.monotonic() - self._last_loss > BURST_SECONDS and not self._said.get("removal"):
            sightings.lost = 0
        lost = sightings.lost
        try:
            summary = Ingest(core, options, None).store_words(corpus)
        except MassRemovalError as error:
            self._is_first = False
            sound = (root.path for root in corpus.roots if not root.problem)
            command = index_command(core.folder, *sound, "--prune", "--force")
            advice = f"If that is right, run: {command}"
            self._warn("removal", f"{str(error).partition(' If that')[0]} {advice}")
            return
        finally:
            self._stored.set()
        self._warn("removal")
        if sightings.lost != lost:
            self._last_loss = time.monotonic()
        if summary.removed and sightings.clashing:  # the id that one wants may now be free
            self._events.add(sightings.clashing)
            sightings.clashing = set()
        if (
            self._is_first
            or summary.added
            or summary.replaced
            or summary.removed
            or summary.clashes
        ):
            self._is_first = False
            self._on_change(summary)

    def _encode(self) -> None:
        def finish() -> None:
            ingest = Ingest(self._current(), self._options, None)
            ingest.begin()
            ingest.finish()

        with suppress(_Stopped):
            is_done = True
            while True:
                self._stored.wait(None if is_done else _RETRY_SECONDS)
                self._stored.clear()
                self._go_on()
                is_done = self._try("vectors", finish)

    def _try(self, topic: str, step: Callable[[], None]) -> bool:
        """Run a step, and return false if it should soon be tried again."""
        try:
            step()
        except LockedError:
            return False
        except RetrievalError as error:  # such as a full disk: the next event or rescan retries
            self._warn(topic, str(error))
        else:
            self._warn(topic)
        return True

    def _warn(self, topic: str, *messages: str) -> None:
        for message in set(messages) - self._said.get(topic, set()):
            logger.warning("%s", message)
        self._said[topic] = set(messages)


class _Events:
    """The paths that have changed below some roots, as watchfiles reports them."""

    def __init__(self, index_folder: Path) -> None:
        self._ours = source_name(index_folder)
        self._arrived, self._closed = threading.Event(), threading.Event()
        self._touched: set[str] = set()
        self._lock = threading.Lock()
        self._places: object = None  # what is listened to, or None to begin anew
        self._folders: Collection[str] = ()
        self._threads: list[threading.Thread] = []

    def follow(self, known: Sequence[Remembered]) -> None:
        """Listen below these roots. Return once that has begun."""
        paths = {root.path for root in known} | {root.resolved for root in known}
        folders = _inodes(root.path for root in known if not root.is_file)
        # An editor replaces a file, and a folder may go and come back. Only its parent sees that.
        parents = _inodes(os.path.dirname(path) for path in paths)  # noqa: PTH120
        if (paths, folders, parents) == self._places:
            return
        self.close()
        self._places, self._folders = (paths, folders, parents), folders
        self._closed = threading.Event()

        def is_wanted(_: object, path: str) -> bool:
            name = source_name(path)
            if name in paths:
                return True
            below = (name[len(top) :] for top in folders if is_within(name, top))
            visible = any(all(map(is_visible, rest.split(os.sep))) for rest in below)  # noqa: PTH206
            return visible and not is_within(name, self._ours)

        for places, recursive in ((folders, True), (parents, False)):
            if places:
                ready = threading.Event()
                arguments = (list(map(path_of, places)), recursive, is_wanted, ready)
                self._threads.append(threading.Thread(target=self._listen, args=arguments))
                self._threads[-1].daemon = True
                self._threads[-1].start()
                ready.wait()

    def _listen(
        self,
        places: list[str],
        recursive: bool,
        is_wanted: Callable[[object, str], bool],
        ready: threading.Event,
    ) -> None:
        import watchfiles

        try:
            for events in watchfiles.watch(
                *places,
                watch_filter=is_wanted,
                debounce=_MOST_MILLISECONDS,
                step=_QUIET_MILLISECONDS,
                stop_event=self._closed,
                rust_timeout=_QUIET_MILLISECONDS,
                yield_on_timeout=True,
                recursive=recursive,
                ignore_permission_denied=True,
            ):
                ready.set()
                if events:
                    self.add(source_name(path) for _, path in events)
        except (OSError, RuntimeError, UnicodeError) as error:
            if ready.is_set():  # as for a name that is not text
                self._places = None
                self._arrived.set()
            else:  # as for too many folders
                logger.warning(
                    "%s cannot be watched (%s), so it is read again every %d s",
                    *(places[0], error, RESCAN_SECONDS),
                )
        finally:
            ready.set()

    def add(self, paths: Iterable[str]) -> None:
        with self._lock:
            self._touched.update(paths)
            self._arrived.set()

    def wait(self, seconds: float) -> bool:
        return self._arrived.wait(seconds)

    def take(self) -> set[str]:
        with self._lock:
            self._arrived.clear()
            touched, self._touched = self._touched, set()
        if not touched.isdisjoint(self._folders):  # one that was made anew may have the old inode
            self._places = None
        return touched

    def close(self) -> None:
        self._closed.set()
        while self._threads:
            self._threads.pop().join()


def _inodes(paths: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Those of the folders that exist, each with what tells it from a later one of its name."""
    found = {}
    for path in paths:
        with suppress(OSError):
            status = Path(path_of(path)).stat()
            found[path] = (status.st_dev, status.st_ino)
    return found
