"""Plain text and source code: one document a file, kept as written."""

from collections.abc import Iterator
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.text.headings import plain_sections
from xlnet_retrieval.corpus.formats.text.lines import edited, whole_text, without_terminal_codes
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document


def read_plain(source: Source, stream: BinaryIO) -> Iterator[Document]:
    text = without_terminal_codes(whole_text(source, stream))
    yield source.document_of(edited(text, plain_sections(text)))


def read_code(source: Source, stream: BinaryIO) -> Iterator[Document]:
    yield source.document_of(edited(whole_text(source, stream)))
