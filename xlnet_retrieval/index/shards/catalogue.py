"""What all the shards know of the files that they were read from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice

from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, SourceStamp

_SAMPLED = 20  # of one file's documents in one shard: enough to tell the file's name


class Catalogue(Snapshot):
    """The head's snapshot, in which the shards answer for the files.

    A file's records lie in many shards, so its stamp in each has their total in front. The stamp
    holds while every one of them has it, and the total is right.
    """

    def __init__(self, head: Snapshot, group: ShardList) -> None:
        vars(self).update(vars(head))
        self._group = group

    @cached_property
    def held(self) -> dict[str | None, dict[str, int]]:
        """For each shard, how many documents it has of each file."""
        return self._group.read(Snapshot.sources)

    def sources(self) -> dict[str, int]:
        return totals(self.held.values())

    def source_stamps(self) -> dict[str, tuple[int, float, str]]:
        stamps, found = self._group.read(Snapshot.source_stamps), defaultdict(set)
        for name, sources in self.held.items():
            for source in sources:
                found[source].add(stamps[name].get(source))
        holding = {}
        for source, total in self.sources().items():
            stamp, *others = found[source]
            if stamp and not others and stamp[2].startswith(start := f"{total} "):
                holding[source] = (*stamp[:2], stamp[2].removeprefix(start))
        return holding

    def entries_from(self, sources: Iterable[str]) -> Iterator[Entry]:
        """A sample of these files' documents."""
        wanted = list(sources)
        names = [name for name, held in self.held.items() if any(s in held for s in wanted)]
        found = self._group.read(lambda s: list(islice(s.entries_from(wanted), _SAMPLED)), names)
        return chain.from_iterable(found.values())

    def source_named(self, name: str) -> str:
        names = [shard for shard, held in self.held.items() if held]
        return max(self._group.read(lambda s: s.source_named(name), names).values(), default="")


@contextmanager
def catalogue_of(group: ShardList, head: Shard) -> Iterator[Catalogue]:
    with head.store.snapshot() as snapshot:
        yield Catalogue(snapshot, group)


def totals(each: Iterable[Mapping[str, int]]) -> dict[str, int]:
    summed = Counter[str]()
    for counts in each:
        summed.update(counts)
    return summed


def with_total(stamp: SourceStamp, total: int) -> SourceStamp:
    return stamp._replace(reader=f"{total} {stamp.reader}")
