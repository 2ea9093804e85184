"""Plain text and source code: one document a file, kept as written."""

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.text.headings import plain_sections
from xlnet_retrieval.corpus.formats.text.lines import edited, without_terminal_codes
from xlnet_retrieval.corpus.source import Source


def read_plain(source: Source, text: str) -> Content:
    text = without_terminal_codes(text)
    return edited(text, plain_sections(text))


def read_code(source: Source, text: str) -> Content:
    return edited(text)
