"""BEIR folders: corpus.jsonl beside queries.jsonl and qrels/."""

from collections.abc import Sequence
from pathlib import Path


def beir_file(entries: Sequence[Path], part: str) -> Path | None:
    """Find `corpus` or `queries` among a folder's entries, the unzipped one if there are both."""
    found = [path for path in entries if path.name.lower().removesuffix(".gz") == f"{part}.jsonl"]
    return min(found, key=lambda path: (len(path.name), path.name), default=None)


def beir_corpus(entries: Sequence[Path]) -> Path | None:
    """The one file that holds documents, if these are the entries of a BEIR folder."""
    corpus = beir_file(entries, "corpus")
    if corpus and (
        beir_file(entries, "queries")
        or any(path.name.lower() == "qrels" and path.is_dir() for path in entries)
    ):
        return corpus
    return None
