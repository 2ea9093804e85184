"""The system's events about changed files, as the library watchfiles reports them."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from xlnet_retrieval.corpus.roots import is_visible, path_of, source_name
from xlnet_retrieval.index.roots import Remembered
from xlnet_retrieval.threads import in_background

logger = logging.getLogger(__name__)

_QUIET_MILLISECONDS, _MOST_MILLISECONDS = 100, 800  # for which events are gathered
_POLL_MILLISECONDS = 1000  # where watchfiles has no events, as on WSL
_NOT_TEXT = "Unable to decode path"  # watchfiles has no class for this error
# Other systems watch a whole tree at once. Linux needs a watch for each folder, so it gets only the
# folders that are read: .git would waste watches, and an unreadable one would stop the rest.
_WATCHES_TREES = sys.platform != "linux"


class Events:
    """Gathers the paths that have changed in some folders."""

    def __init__(self) -> None:
        self._arrived, self._lock = threading.Event(), threading.Lock()
        self._touched: set[str] = set()
        self._watched: object = None  # None means that listening must begin anew
        self._stop_listening: Callable[[], None] = lambda: None
        self._folders: Collection[str] = ()
        self._paths: Collection[str] = ()
        self._last_error = ""

    def follow(self, roots: Sequence[Remembered], folders: Collection[str]) -> None:
        """Listen in the `folders` below these roots. Return once that has begun."""
        self._paths = {root.path for root in roots} | {root.resolved for root in roots}
        self._folders = folders
        # An editor replaces a file, and a folder may go and come back. Only its parent sees that.
        flat = {os.path.dirname(path) for path in self._paths}  # noqa: PTH120
        trees = {root.path for root in roots if root.path in folders} if _WATCHES_TREES else set()
        watched = (_inodes(flat if _WATCHES_TREES else flat.union(folders)), _inodes(trees))
        if watched == self._watched:
            return
        self._watched, closed = watched, threading.Event()
        listeners = []
        for places, recursive in zip(watched, (False, True), strict=True):
            if places:
                ready = threading.Event()
                listen = partial(self._listen, list(places), recursive, ready, closed)
                listeners.append(in_background(listen))
                ready.wait()

        def stop() -> None:
            closed.set()
            for listener in listeners:
                listener.result()

        self._stop_listening()  # only now, so that no event falls between
        self._stop_listening = stop
        self.add([])  # a file may have come after its folder was listed, and before it was watched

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
        return touched

    def close(self) -> None:
        self._stop_listening()

    def _is_wanted(self, _change: object, path: str) -> bool:
        folder, name = os.path.split(source := source_name(path))
        is_read = folder in self._folders and (is_visible(name) or name == ".gitignore")
        return is_read or source in self._paths

    def _listen(
        self, places: list[str], recursive: bool, ready: threading.Event, closed: threading.Event
    ) -> None:
        import watchfiles

        try:
            for events in watchfiles.watch(
                *map(path_of, places),
                watch_filter=self._is_wanted,
                debounce=_MOST_MILLISECONDS,
                step=_QUIET_MILLISECONDS,
                stop_event=closed,
                rust_timeout=_QUIET_MILLISECONDS,
                yield_on_timeout=True,
                poll_delay_ms=_POLL_MILLISECONDS,
                recursive=recursive,
                ignore_permission_denied=False,  # or it would hide every error in starting
            ):
                ready.set()
                for change, source in ((change, source_name(path)) for change, path in events):
                    if change == watchfiles.Change.deleted and source in self._folders:
                        self._watched = None  # a new folder of its name may get the same inode
                    self.add([source])
        except (OSError, RuntimeError, UnicodeError) as error:
            # Listen again if a folder has just gone, or an event named a file that is not text.
            is_transient = isinstance(error, FileNotFoundError) or _NOT_TEXT in str(error)
            if ready.is_set() or is_transient:
                self._watched = None
                self.add([])
            elif str(error) != self._last_error:  # as for too many folders
                self._last_error = str(error)
                logger.warning(
                    "The folders cannot be watched (%s), so they are read every minute", error
                )
        finally:
            ready.set()


def _inodes(paths: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Map each readable folder to its inode, to notice when it is replaced."""
    found = {}
    for path in paths:
        with suppress(OSError):
            if os.access(path_of(path), os.R_OK):
                status = Path(path_of(path)).stat()
                found[path] = (status.st_dev, status.st_ino)
    return found
