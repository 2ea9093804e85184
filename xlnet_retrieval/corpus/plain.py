"""Plain text: one document a file."""

from collections.abc import Iterator
from typing import BinaryIO

from xlnet_retrieval.corpus.decoding import open_text
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document


def read_plain(source: Source, stream: BinaryIO) -> Iterator[Document]:
    with open_text(stream, source.path) as file:
        text = file.read()
    yield source.document("txt", text)
