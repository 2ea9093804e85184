"""Parsing a corpus's files on a cluster, ahead of their turn."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from xlnet_retrieval.corpus.corpus import Corpus, read_source, replanned
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.corpus.stdin import STDIN
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.ray.cluster import Cluster, RayTask
from xlnet_retrieval.records import Document
from xlnet_retrieval.subprocesses import Collector, Reply

logger = logging.getLogger(__name__)

# Sizes are those on disk.
LARGEST_FILE = 256_000_000  # a worker sends a file's text whole, so a larger one is read here
JOB_BYTES, JOB_FILES = 2_000_000, 200


@contextmanager
def read_on_cluster(cluster: Cluster, corpus: Corpus) -> Iterator[Corpus]:
    """Yield the same corpus, for one pass in which the workers parse its files."""
    files = (file for file in corpus.plan.files if isinstance(file, Source) and _is_sent(file))
    has_said = False

    def read(source: Source, advance: Callable[[int], object]) -> Iterator[Document | InputError]:
        nonlocal has_said
        if _is_sent(source) and (reply := next(replies)):
            for done, item in enumerate(items := reply.result(), 1):
                advance(source.size * done // len(items))
                yield item
            return
        if _is_sent(source) and not has_said:
            has_said = True
            logger.info("Reading here the files that workers lack, such as %s", source.path)
        yield from read_source(source, advance)

    with cluster.map(read_files, _tasks(files)) as results:
        replies = (reply for _, each in results for reply in each)
        yield replanned(corpus, new_reader=lambda: read)


def _is_sent(source: Source) -> bool:
    return source.resolved != STDIN and source.format in READERS and source.size <= LARGEST_FILE


def _tasks(sources: Iterable[Source]) -> Iterator[RayTask[None]]:
    files, size, directory = [], 0, str(Path.cwd())
    for source in sources:
        files.append(source)
        if (size := size + source.size) >= JOB_BYTES or len(files) == JOB_FILES:
            yield RayTask(None, (files, directory), size)
            files, size = [], 0
    if files:
        yield RayTask(None, (files, directory), size)


def read_files(sources: list[Source], directory: str) -> list[Reply | None]:
    """On a worker, parse files. Give None for a file that is missing or different there."""
    log.setLevel(logging.INFO)
    with suppress(OSError), chdir(directory):
        return [_read(source) if _is_here(source) else None for source in sources]
    return [None] * len(sources)


def _is_here(source: Source) -> bool:
    with suppress(OSError):
        status = source.path.stat()
        return (status.st_size, status.st_mtime) == (source.size, source.modified)
    return False


def _read(source: Source) -> Reply:
    reply = Reply()
    log.addHandler(handler := Collector(reply.messages.append))
    try:
        reply.value = list(read_source(source))
    finally:
        log.removeHandler(handler)
    return reply
