"""Verifying derived files as they are opened, in a time that does not grow with them.

A folder's record has the size and time that each large file had when it was last found intact.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

RECORD_FILE = "verified.json"
ALWAYS_VERIFIED_BYTES = 1 << 20  # of a folder, smallest files first


def first_damaged(
    folder: Path, paths: Iterable[Path], is_intact: Callable[[Path], bool]
) -> Path | None:
    """Return a file of `folder` that fails `is_intact`, if there is one.

    A large file is read only if it is new or has changed, so a bit that flips in place is left
    for `check` to find. A copy of the index is read once.
    """
    record = {}
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((folder / RECORD_FILE).read_bytes()))
    stamps = {
        path: [status.st_size, status.st_mtime_ns] for path in paths for status in [path.stat()]
    }
    total, large = 0, {}
    for path in sorted(stamps, key=stamps.__getitem__):
        if (total := total + stamps[path][0]) > ALWAYS_VERIFIED_BYTES:
            large[path.name] = stamps[path]
            if record.get(path.name) == stamps[path]:
                continue
        if not is_intact(path):
            return path
    if large != record:
        # A torn record only means that the files are read again, so no atomic write is needed.
        with suppress(OSError):
            (folder / RECORD_FILE).write_text(json.dumps(large), encoding="utf-8")
    return None
