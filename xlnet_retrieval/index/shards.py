"""The shards of one index, and calling a function on each of them or on a document's own."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from xlnet_retrieval.index.placement import Placement, shard_of
from xlnet_retrieval.index.shard import AnyShard, Shard
from xlnet_retrieval.storage.lexical.languages import language_named
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri, vectors_uri

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


@dataclass(eq=False)
class IndexShards:
    """An open index. Its head has the write lock, the model, the roots and what was deleted.

    A plain index is both its own head and its only shard.
    """

    folder: Path
    head: Shard
    shards: Sequence[AnyShard]
    placement: Placement | None = None  # None for a plain index
    ray: str | None = None  # the address of the cluster that has them
    map: Callable[..., Iterable[Any]] = map  # on a cluster, a thread pool's

    @property
    def with_head(self) -> list[AnyShard]:
        """Every shard, and last the head if it is not one of them."""
        return [*self.shards, self.head] if self.placement else [self.head]

    def each(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `function(shard, *arguments)` for every shard."""
        return list(self.map(lambda shard: shard.apply(function, *arguments), self.shards))

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call a function for every shard, and last for the head if it is not one of them."""
        results = self.each(function, *arguments)
        return [*results, function(self.head, *arguments)] if self.placement else results

    def read(self, reading: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `reading(snapshot, *arguments)` for every shard."""
        return self.each(Shard.read, reading, *arguments)

    def total(self, counting: Callable[..., Mapping[T, int]], *arguments: Any) -> Counter[T]:
        """Sum over the shards the counts that `counting(snapshot, *arguments)` returns."""
        return sum(map(Counter, self.read(counting, *arguments)), Counter())

    def configure(self, writing: Callable[..., object], *arguments: Any) -> None:
        """Commit `writing(transaction, *arguments)` in every shard and in the head."""
        self.everywhere(Shard.write, writing, *arguments)

    def shard_for(self, id: str) -> AnyShard:
        return self.shards[shard_of(id, len(self.shards))]

    def by_shard(self, items: Iterable[T], id_of: Callable[[T], str] = str) -> dict[int, list[T]]:
        """Group items by the shard of their ids."""
        groups: dict[int, list[T]] = {}
        for item in items:
            groups.setdefault(shard_of(id_of(item), len(self.shards)), []).append(item)
        return groups

    def send(self, groups: Mapping[int, T], function: Callable[..., R], *first: Any) -> list[R]:
        """Call `function(shard, *first, group)` for each shard that has a group."""
        return list(
            self.map(lambda at: self.shards[at].apply(function, *first, groups[at]), groups)
        )

    def entries(self, ids: Iterable[str]) -> dict[str, Entry]:
        """Look up the stored documents that have these ids."""
        found = self.send(self.by_shard(ids), Shard.read, Snapshot.entries_with_ids)
        return {entry.id: entry for entries in found for entry in entries}

    def set_language(self, language: str | None) -> None:
        """Change the stemmer and stop words. With None, the shards take the head's."""
        old = self.head.read(Snapshot.language)
        new = language_named(language) if language else old
        if {old, *self.read(Snapshot.language)} != {new}:
            with self.head.locked():
                logger.info("The language of %s is now %s", self.folder, new)
                self.everywhere(Shard.set_language, new)

    def set_vector_store(self, uri: str | None) -> None:
        if uri is not None and set(self.read(vectors_uri)) != {uri := checked_vectors_uri(uri)}:
            with self.head.locked():
                self.each(Shard.set_vector_store, uri)

    def close(self) -> None:
        for shard in self.with_head:
            shard.close()
