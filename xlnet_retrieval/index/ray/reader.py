"""A corpus whose files are parsed on a cluster, ahead of their turn."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.corpus import read_source
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.corpus.stdin import STDIN
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.ray.tasks import FileRead, read_files
from xlnet_retrieval.records import Document

if TYPE_CHECKING:
    from xlnet_retrieval.index.ray.cluster import Cluster

logger = logging.getLogger(__name__)

# Sizes are those on disk.
LARGEST_FILE = 256_000_000  # a worker sends a file's text whole, so a larger one is read here
JOB_BYTES, JOB_FILES = 2_000_000, 200
_BYTES_AHEAD = 1_000_000_000


def _goes_out(source: Source) -> bool:
    is_file = source.resolved != STDIN and source.format in READERS
    return is_file and source.size <= LARGEST_FILE


def _bundles(sources: Iterable[Source]) -> Iterator[list[Source]]:
    bundle, size = [], 0
    for source in sources:
        bundle.append(source)
        if (size := size + source.size) >= JOB_BYTES or len(bundle) == JOB_FILES:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


class ClusterReader:
    """Reads the files of one pass over a corpus, which it must be given in order."""

    def __init__(self, corpus: Corpus, cluster: "Cluster") -> None:
        self._corpus, self._cluster = corpus, cluster
        self._said_unseen = False
        self._results = self._in_order()

    def __call__(
        self, source: Source, advance: Callable[[int], object]
    ) -> Iterator[Document | InputError]:
        if not _goes_out(source):
            yield from read_source(source, advance)
        elif (result := next(self._results)) is None:
            if not self._said_unseen:
                self._said_unseen = True
                logger.info("Reading here the files that workers lack, such as %s", source.path)
            yield from read_source(source, advance)
        else:
            for _, level, message in result.messages:
                log.log(level, message)
            for done, item in enumerate(result.items, 1):
                advance(source.size * done // len(result.items))
                yield item

    def _in_order(self) -> Iterator[FileRead | None]:
        cluster, directory, ahead = self._cluster, str(Path.cwd()), 0
        jobs: deque[tuple[Future, int]] = deque()
        files = self._corpus.plan.files
        for bundle in _bundles(f for f in files if isinstance(f, Source) and _goes_out(f)):
            size = sum(source.size for source in bundle)
            jobs.append((cluster.submit(read_files, bundle, directory), size))
            ahead += size
            while ahead > _BYTES_AHEAD or len(jobs) > cluster.most_jobs():
                future, size = jobs.popleft()
                ahead -= size
                yield from cluster.result(future)
        while jobs:
            yield from cluster.result(jobs.popleft()[0])
