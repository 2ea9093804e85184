"""Which reader a file gets. A new format needs a module and a line in this table."""

from pathlib import Path

from xlnet_retrieval.corpus.jsonl import read_jsonl
from xlnet_retrieval.corpus.markdown import read_markdown
from xlnet_retrieval.corpus.plain import read_plain
from xlnet_retrieval.corpus.source import Reader

READERS: dict[str, Reader] = {
    ".txt": read_plain,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
}


def format_suffix(path: Path) -> str:
    """The suffix that names the format: `.txt` for `NOTES.TXT.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
