"""Which reader a file gets. A new format needs a module and a line in this table."""

from pathlib import Path

from xlnet_retrieval.corpus.formats.html import read_html
from xlnet_retrieval.corpus.formats.markdown import read_markdown
from xlnet_retrieval.corpus.formats.office.docx import read_docx
from xlnet_retrieval.corpus.formats.pdf import read_pdf
from xlnet_retrieval.corpus.formats.plain import read_plain
from xlnet_retrieval.corpus.formats.records.delimited import read_delimited
from xlnet_retrieval.corpus.formats.records.json_records import read_json
from xlnet_retrieval.corpus.formats.records.parquet import read_parquet
from xlnet_retrieval.corpus.formats.records.sgml import read_sgml
from xlnet_retrieval.corpus.formats.records.warc import read_warc
from xlnet_retrieval.corpus.source import Reader

# A format's name, its reader and its suffixes.
_FORMATS: tuple[tuple[str, Reader, str], ...] = (
    ("txt", read_plain, ".txt .text .rst"),
    ("md", read_markdown, ".md .markdown"),
    ("html", read_html, ".html .htm .xhtml"),
    ("pdf", read_pdf, ".pdf"),
    ("docx", read_docx, ".docx .docm"),
    ("jsonl", read_json, ".jsonl .ndjson"),
    ("json", read_json, ".json"),
    ("csv", read_delimited, ".csv"),
    ("tsv", read_delimited, ".tsv .tab"),
    ("parquet", read_parquet, ".parquet .pq"),
    ("trec", read_sgml, ".sgml .sgm .trec .trectext .trecweb"),
    ("warc", read_warc, ".warc .wet"),
)
READERS = {name: reader for name, reader, _ in _FORMATS}
SUFFIXES = {suffix: name for name, _, suffixes in _FORMATS for suffix in suffixes.split()}


def format_suffix(path: Path) -> str:
    """The suffix that names the format: `.txt` for `NOTES.TXT.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
