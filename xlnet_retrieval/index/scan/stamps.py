"""Stamps: the size, time and reader of each file that is stored whole, so that it is read once.

A file's records may lie in several shards. Each of those keeps the stamp, with the total number of
records before the reader's name. Any change to one of a file's documents removes its stamp there.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from xlnet_retrieval.corpus.formats.registry import reader_version
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import Writer
from xlnet_retrieval.storage.snapshot import Snapshot, SourceStamp
from xlnet_retrieval.storage.transaction import Transaction

# The steps of file times, in seconds: the system's tick, or FAT's where they are whole seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0


def of_file(file: Source) -> SourceStamp:
    assert file.modified is not None
    reader = _reader(file.format, reader_version(file.format), file.settings)
    link = f"\n{file.target}" if file.target else ""
    return SourceStamp(file.resolved, file.size, file.modified, reader + link)


@lru_cache(maxsize=256)
def _reader(format: str, version: int, settings: Settings) -> str:
    options = settings.to_json()
    return f"{format} {version} {json.dumps(options) if options else ''}".strip()


def before_reading(files: Iterable[Source]) -> dict[str, SourceStamp]:
    """Stamp the files whose time would show an edit from now on.

    An edit within one tick of the last leaves the time as it is. A fine tick is waited out, and a
    file that is still within a coarse tick gets no stamp.
    """
    stamps = [of_file(file) for file in files if file.modified is not None]
    now = time.time()
    if any(abs(now - stamp.modified) < _FINE_TICK for stamp in stamps):
        time.sleep(2 * _FINE_TICK)
    return {s.path: s for s in stamps if s.modified % 1 or abs(now - s.modified) > _COARSE_TICK}


def save(writer: Writer, stamps: Iterable[SourceStamp]) -> None:
    """Store each file's stamp in the shards that have its documents."""
    groups = defaultdict(list)
    for stamp in stamps:
        counts = +writer.stored[stamp.path]
        for shard in counts:
            groups[shard].append(stamp._replace(reader=f"{counts.total()} {stamp.reader}"))
    if groups:
        writer.send(groups, Shard.write, Transaction.stamp_sources)


def load(index: IndexShards) -> dict[str, SourceStamp]:
    """Return the stamps on which a file's shards agree, and whose totals are right."""
    stamps: dict[str, SourceStamp | None] = {}
    totals = Counter[str]()
    for source, count, stamp in chain(*index.read(_with_counts)):
        stamps[source] = stamp if stamps.get(source, stamp) == stamp else None
        totals[source] += count
    return {
        source: stamp._replace(reader=stamp.reader.partition(" ")[2])
        for source, stamp in stamps.items()
        if stamp and stamp.reader.startswith(f"{totals[source]} ")
    }


def _with_counts(snapshot: Snapshot) -> list[tuple[str, int, SourceStamp | None]]:
    stamps = snapshot.source_stamps()
    return [(source, count, stamps.get(source)) for source, count in snapshot.sources().items()]
