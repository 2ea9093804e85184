"""Which reader a file gets. A new format needs a module and a line in this table."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO, Literal

from xlnet_retrieval.corpus.compression import chunks
from xlnet_retrieval.corpus.decoding import decoded
from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed


@dataclass(frozen=True)
class Format:
    """A kind of file, and its reader.

    A reader takes a `Source` and the file's text, bytes or stream, and returns a `Content`. A
    reader of records takes the stream, and yields each document or its error. Any reader raises
    an `InputError` if it cannot go on.
    """

    name: str
    suffixes: str
    takes: Literal["text", "bytes", "stream", "records"]
    reader: str  # MODULE:FUNCTION below this package, imported when a file needs it
    version: int  # raise it when the reader's text or sections change

    def read(self, source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
        reader = resolve_name(f"{__package__}.{self.reader}")
        source = replace(source, hidden=HiddenText(source.settings.hidden_text))
        if self.takes == "records":
            yield from reader(source, stream)
        else:
            content = reader(source, self._input(source, stream))
            source.limits.check_document(len(content.text), source.path)
            yield source.document_of(content)
        source.hidden.report(source.path)

    def _input(self, source: Source, stream: BinaryIO) -> BinaryIO | bytes | str:
        if self.takes == "stream":
            return stream
        data = io.BytesIO()
        for chunk in chunks(stream, 1 << 20):
            data.write(chunk)
            source.limits.check_document(data.tell(), source.path)
        if self.takes == "bytes":
            return data.getvalue()
        return composed(decoded(data.getvalue(), source.path, source.encoding))


_TABLE = (
    Format("txt", ".txt .text", "text", "text.plain:read_plain", 3),
    Format("md", ".md .markdown", "text", "text.markdown:read_markdown", 3),
    Format("mdx", ".mdx", "text", "text.markdown:read_markdown", 2),
    Format("rst", ".rst", "text", "text.rst:read_rst", 3),
    Format("adoc", ".adoc .asciidoc", "text", "text.asciidoc:read_asciidoc", 2),
    Format("tex", ".tex .latex .ltx", "text", "text.tex:read_tex", 2),
    Format("ipynb", ".ipynb", "bytes", "text.notebook:read_notebook", 2),
    Format("srt", ".srt", "text", "text.subtitles:read_subtitles", 2),
    Format("vtt", ".vtt", "text", "text.subtitles:read_subtitles", 2),
    Format("man", ".man .mdoc", "text", "man:read_man", 1),
    Format("code", "", "text", "text.plain:read_code", 2),
    Format("epub", ".epub", "stream", "web.epub:read_epub", 2),
    Format("html", ".html .htm .xhtml", "bytes", "web.html:read_html", 3),
    Format("pdf", ".pdf", "stream", "pdf:read_pdf", 4),
    Format("docx", ".docx .docm", "stream", "office.docx:read_docx", 3),
    Format("odt", ".odt", "stream", "office.odt:read_odt", 2),
    Format("pptx", ".pptx .pptm .ppsx", "stream", "office.pptx:read_pptx", 2),
    Format("xlsx", ".xlsx .xlsm", "stream", "office.xlsx:read_xlsx", 3),
    Format("eml", ".eml", "bytes", "mail:read_eml", 2),
    Format("mbox", ".mbox", "records", "mail:read_mbox", 2),
    Format("jsonl", ".jsonl .ndjson", "records", "records.json_records:read_json", 2),
    Format("json", ".json", "records", "records.json_records:read_json", 2),
    Format("csv", ".csv", "records", "records.delimited:read_delimited", 2),
    Format("tsv", ".tsv .tab", "records", "records.delimited:read_delimited", 2),
    Format("parquet", ".parquet .pq", "records", "records.parquet:read_parquet", 2),
    Format("trec", ".sgml .sgm .trec .trectext .trecweb", "records", "records.sgml:read_sgml", 3),
    Format("warc", ".warc .wet", "records", "records.warc:read_warc", 3),
)
FORMATS = {row.name: row for row in _TABLE}
WHOLE_FILE_FORMATS = tuple(row.name for row in _TABLE if row.takes != "records")
READERS = {row.name: row.read for row in _TABLE}
SUFFIXES = {suffix: row.name for row in _TABLE for suffix in row.suffixes.split()}


def reader_version(format: str) -> int:
    """Return a reader's version. A file that an older version read must be read again."""
    return FORMATS[format].version if format in FORMATS else 1


def format_suffix(path: Path | str) -> str:
    """Return the suffix that names a file's format: `.txt` for `NOTES.TXT.gz`."""
    name = path if isinstance(path, str) else path.name
    stem, _, suffix = name.lower().removesuffix(".gz").rpartition(".")
    return f".{suffix}" if stem and suffix else ""
