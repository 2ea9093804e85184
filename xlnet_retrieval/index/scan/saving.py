"""Files that a pass caught in the middle of a save, whose documents only seem to have gone.

A program empties a file before it writes it, or moves the old one aside.
"""

import time
from collections.abc import Collection

from xlnet_retrieval.corpus.roots import is_missing
from xlnet_retrieval.index.scan.changes import Scan, as_now

SAVE_SECONDS = 1.0  # the longest pause within a save that a watcher waits out
MOST_SECONDS = 60.0  # after which a file that never rests, such as a log, loses its old records


def being_saved(scan: Scan, sources: Collection[str], *, is_watching: bool) -> set[str]:
    """Return those of these files that have changed or come back since the pass looked.

    The next pass reads them again. A watcher first gives them time.
    """
    if scan.changed is None:
        return set()
    if is_watching and sources:
        time.sleep(SAVE_SECONDS)
    now, earlier = time.monotonic(), scan.state.saving
    scan.state.saving = {s: earlier.get(s, now) for s in sources if _has_changed(scan, s)}
    return {source for source, since in scan.state.saving.items() if now - since < MOST_SECONDS}


def _has_changed(scan: Scan, source: str) -> bool:
    if is_missing(source):
        return False
    file = scan.due.get(source)
    return file is None or (file.modified is not None and as_now(file) != file)
