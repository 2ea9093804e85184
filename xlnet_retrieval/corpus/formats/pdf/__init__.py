"""PDF: the text as a person reads it. `document.parse` lists the steps, and runs in a worker."""

from typing import BinaryIO

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.source import Source


def read_pdf(source: Source, stream: BinaryIO, place: Where | None = None) -> Content:
    """Read one PDF. `place` names it if it lies inside another file."""
    from xlnet_retrieval.corpus.workers.pool import parse_in_worker

    parse, place = f"{__name__}.document:parse", place or source.path
    return parse_in_worker(parse, stream, place, source.limits, place, source.settings)
