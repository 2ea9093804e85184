"""Files that a pass caught in the middle of a save or a move, whose documents only seem gone.

A program empties a file before it writes it, or moves the old one aside.
"""

import os
import time
from collections.abc import Collection

from xlnet_retrieval.corpus.roots import SAVE_SECONDS, is_missing, path_of
from xlnet_retrieval.index.scan.changes import Scan, as_now

MOST_SECONDS = 60.0  # after which a file that never rests, such as a log, loses its old records


def being_saved(scan: Scan, sources: Collection[str], *, is_watching: bool) -> set[str]:
    """Return those of these files that have changed or come back since the pass looked.

    The next pass reads them again. A watcher first gives them time. It also returns the files that
    went during the pass, since only the next listing shows where they have moved.
    """
    if scan.changed is None:
        return set()
    if is_watching and sources:
        time.sleep(SAVE_SECONDS)
    now, earlier = time.monotonic(), scan.state.saving
    scan.state.saving = {
        source: earlier.get(source, now)
        for source in sources
        if _has_changed(scan, source) or (is_watching and _has_just_gone(scan, source))
    }
    return {source for source, since in scan.state.saving.items() if now - since < MOST_SECONDS}


def _has_changed(scan: Scan, source: str) -> bool:
    if is_missing(source):
        return False
    file = scan.due.get(source)
    return file is None or (file.modified is not None and as_now(file) != file)


def _has_just_gone(scan: Scan, source: str) -> bool:
    """Whether a file's name was still in its folder when the pass listed that, and is not now."""
    assert scan.corpus
    was_listed = source in scan.due or source in scan.corpus.plan.listing.dead_links
    return was_listed and not os.path.lexists(path_of(source))
