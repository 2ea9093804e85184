"""Which reader a file gets. A new format needs a module and a line in this table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.source import Reader, Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document


@dataclass(frozen=True)
class Format:
    """A kind of file, and its reader."""

    name: str
    suffixes: str
    reader: str  # MODULE:FUNCTION below this package, imported when a file needs it
    version: int = 1  # raise it when the reader's text or sections change

    def read(self, source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
        module, _, function = self.reader.partition(":")
        reader: Reader = getattr(import_module(f"{__package__}.{module}"), function)
        hidden = HiddenText(source.settings.hidden_text)
        yield from reader(replace(source, hidden=hidden), stream)
        hidden.report(source.path)


_TABLE = (
    Format("txt", ".txt .text", "text.plain:read_plain", version=3),
    Format("md", ".md .markdown", "text.markdown:read_markdown", version=3),
    Format("mdx", ".mdx", "text.markdown:read_markdown", version=2),
    Format("rst", ".rst", "text.rst:read_rst", version=3),
    Format("adoc", ".adoc .asciidoc", "text.asciidoc:read_asciidoc", version=2),
    Format("tex", ".tex .latex .ltx", "text.tex:read_tex", version=2),
    Format("ipynb", ".ipynb", "text.notebook:read_notebook", version=2),
    Format("srt", ".srt", "text.subtitles:read_subtitles", version=2),
    Format("vtt", ".vtt", "text.subtitles:read_subtitles", version=2),
    Format("man", ".man .mdoc", "man:read_man"),
    Format("code", "", "text.plain:read_code", version=2),
    Format("epub", ".epub", "web.epub:read_epub", version=2),
    Format("html", ".html .htm .xhtml", "web.html:read_html", version=3),
    # Printed pages
    Format("pdf", ".pdf", "pdf:read_pdf", version=3),
    # Office files and mail
    Format("docx", ".docx .docm", "office.docx:read_docx", version=3),
    Format("odt", ".odt", "office.odt:read_odt", version=2),
    Format("pptx", ".pptx .pptm .ppsx", "office.pptx:read_pptx", version=2),
    Format("xlsx", ".xlsx .xlsm", "office.xlsx:read_xlsx", version=2),
    Format("eml", ".eml", "mail:read_eml", version=2),
    Format("mbox", ".mbox", "mail:read_mbox", version=2),
    # Files of records
    Format("jsonl", ".jsonl .ndjson", "records.json_records:read_json", version=2),
    Format("json", ".json", "records.json_records:read_json", version=2),
    Format("csv", ".csv", "records.delimited:read_delimited", version=2),
    Format("tsv", ".tsv .tab", "records.delimited:read_delimited", version=2),
    Format("parquet", ".parquet .pq", "records.parquet:read_parquet", version=2),
    Format("trec", ".sgml .sgm .trec .trectext .trecweb", "records.sgml:read_sgml", version=3),
    Format("warc", ".warc .wet", "records.warc:read_warc", version=3),
)
FORMATS = {row.name: row for row in _TABLE}
# The formats in which a file is one document.
WHOLE_FILE_FORMATS = tuple(
    row.name for row in _TABLE if row.name != "mbox" and not row.reader.startswith("records.")
)
READERS: dict[str, Reader] = {row.name: row.read for row in _TABLE}
SUFFIXES = {suffix: row.name for row in _TABLE for suffix in row.suffixes.split()}


def reader_version(format: str) -> int:
    """Return a reader's version. A file that an older version read must be read again."""
    return FORMATS[format].version if format in FORMATS else 1


def format_suffix(path: Path | str) -> str:
    """Return the suffix that names a file's format: `.txt` for `NOTES.TXT.gz`."""
    name = path if isinstance(path, str) else path.name
    stem, _, suffix = name.lower().removesuffix(".gz").rpartition(".")
    return f".{suffix}" if stem and suffix else ""
