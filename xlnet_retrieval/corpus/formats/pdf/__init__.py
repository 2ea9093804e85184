"""PDF: the text as a person reads it. `document.parse` lists the steps, and runs in a worker."""

from collections.abc import Iterator
from typing import BinaryIO, cast

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.records import Document


def read_pdf(source: Source, stream: BinaryIO) -> Iterator[Document]:
    yield source.document_of(pdf_content(stream, source.path, source.settings))


def pdf_content(stream: BinaryIO, place: Where, settings: Settings) -> Content:
    """Read one PDF, which may lie inside another file."""
    from xlnet_retrieval.corpus.workers.pool import parse_in_worker

    parse = f"{__name__}.document:parse"
    return cast(Content, parse_in_worker(parse, stream, place, settings.limits, place, settings))
