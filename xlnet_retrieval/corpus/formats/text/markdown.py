"""Markdown: one document a file, kept as written so that offsets point into the file's text."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.text.plain import whole_text
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.records import Document

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n.*?\n---[ \t]*\n", re.DOTALL)
_HEADING = re.compile(r"\s*#[^\S\n]+(.*)")


def read_markdown(source: Source, stream: BinaryIO) -> Iterator[Document]:
    text = whole_text(source, stream)
    yield source.document(text, _title(text))


def _title(text: str) -> str:
    front = _FRONT_MATTER.match(text)
    heading = _HEADING.match(text, front.end() if front else 0)
    # Closing hashes need a space before them, so "C#" keeps its own.
    return re.sub(r"\s#+$", "", heading[1].rstrip()).strip() if heading else ""
