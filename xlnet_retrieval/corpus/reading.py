"""A corpus: the documents of some files and folders, read as they are asked for."""

import os
from collections.abc import Callable, Iterable, Iterator

from xlnet_retrieval.corpus.decoding import StrPath, open_bytes
from xlnet_retrieval.corpus.finding import Skipped, find_files
from xlnet_retrieval.corpus.formats import READERS, format_suffix
from xlnet_retrieval.corpus.roots import Root, is_missing, survey
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document


class Corpus:
    """Documents, read afresh on each pass.

    `read_bytes` climbs to `total_bytes` during a pass. Both count bytes as they are on disk.
    `whole_sources` holds the sources that the pass has read to their end without a fault.
    """

    def __init__(
        self,
        roots: list[Root],
        files: list[Source | Skipped],
        on_skip: Callable[[InputError], object] | None,
    ) -> None:
        self.roots = roots
        self.whole_sources: set[str] = set()
        self._files = files
        self._on_skip = on_skip
        self.total_bytes = sum(file.size for file in files if isinstance(file, Source))
        self.read_bytes = 0

    def __iter__(self) -> Iterator[Document]:
        self.read_bytes = 0
        self.whole_sources.clear()
        for file in self._files:
            if isinstance(file, Skipped):
                self._skip(file.error, file.harmless)
                continue
            whole = True
            for item in self._read(file):
                if isinstance(item, InputError):
                    whole = False
                    self._skip(item)
                else:
                    yield item
            if whole:
                self.whole_sources.add(file.resolved)

    def covers(self, source: str) -> bool:
        """Whether a document's source is one of the roots, or lies below one."""
        return any(root.covers(source) for root in self.roots)

    def has_gone(self, source: str) -> bool:
        """Whether a source below the roots no longer exists. One that cannot be seen may exist."""
        return self.covers(source) and is_missing(source)

    def _read(self, source: Source) -> Iterator[Document | InputError]:
        start = self.read_bytes
        try:
            with open_bytes(source.path) as stream:
                for item in READERS[format_suffix(source.path)](source, stream):
                    self.read_bytes = start + min(stream.tell(), source.size)
                    yield item
        except InputError as error:
            yield error
        self.read_bytes = start + source.size

    def _skip(self, error: InputError, harmless: bool = False) -> None:
        if self._on_skip is not None:
            self._on_skip(error)
        elif not harmless:
            raise error


def read_corpus(
    paths: StrPath | Iterable[StrPath],
    *,
    on_skip: Callable[[InputError], object] | None = None,
    exclude: StrPath | Iterable[StrPath] = (),
    missing_ok: bool = False,
) -> Corpus:
    """Find the documents in files and folders, passing over the folders in `exclude`.

    A missing path raises InputError at once. A bad file or record, or a file of another type, is
    given to `on_skip` when its turn comes. Without `on_skip` it raises, except that files of
    other types inside folders are passed over.
    """
    roots = [survey(path, missing_ok) for path in _several(paths)]
    present = [root.path for root in roots if root.problem != "missing"]
    return Corpus(roots, find_files(present, _several(exclude)), on_skip)


def _several(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
