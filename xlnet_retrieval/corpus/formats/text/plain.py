"""Plain text: one document a file."""

from collections.abc import Iterator
from typing import BinaryIO

from xlnet_retrieval.corpus.decoding import decoded, read_whole
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document


def read_plain(source: Source, stream: BinaryIO) -> Iterator[Document]:
    yield source.document(whole_text(source, stream))


def whole_text(source: Source, stream: BinaryIO) -> str:
    return decoded(read_whole(stream, source.path, source.limits), source.path, source.encoding)
