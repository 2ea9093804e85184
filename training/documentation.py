"""Fetch the documents that training/questions/ asks about, and build four collections of them.

    python training/documentation.py DATA_DIR

It needs Debian 12's apt-get and dpkg-deb, downloads about 1.2 GB, and installs nothing. It writes
DATA_DIR/documentation-train, -more-train, -dev and -test. The last two share no package with any
other. Each has the BEIR layout with a spans.jsonl, but keeps its documents as files in files/.

The questions are model-labelled. They point at their answers without quoting them, as
PLACE:WORDS:CHECK: about which word the answer begins at, how many words it has, and the CRC-32 of
its first words. So a pointer outlasts small changes to a package, or to how a file is read.
"""

import csv
import gzip
import json
import re
import subprocess
import tarfile
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click

from xlnet_retrieval import read_corpus
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting

QUESTIONS = Path(__file__).with_name("questions")
SPLITS = ("train", "more-train", "dev", "test")
WHOLE_DOCUMENT, NO_ANSWER = "*", "-"  # in place of pointers
_CHECKED_WORDS = 6

Row = dict[str, str]


class Words:
    """A text's words, in which pointers are made and followed."""

    def __init__(self, text: str) -> None:
        found = list(re.finditer(r"[^\W_]+", text))
        self._words = [word[0].lower() for word in found]
        self._spans = [word.span() for word in found]

    def pointer(self, start: int, end: int) -> str | None:
        """Point at the words of `text[start:end]`, if it has any."""
        inside = [at for at, (first, _) in enumerate(self._spans) if start <= first < end]
        if not inside:
            return None
        return f"{inside[0]}:{len(inside)}:{self._check(inside[0], len(inside))}"

    def span(self, pointer: str) -> tuple[int, int] | None:
        """The start and end of the nearest words that fit a pointer, if any do."""
        place, count, check = pointer.split(":")
        for at in sorted(range(len(self._words)), key=lambda at: abs(at - int(place))):
            if self._check(at, int(count)) == check:
                return self._spans[at][0], self._spans[at : at + int(count)][-1][1]
        return None

    def _check(self, first: int, count: int) -> str:
        words = self._words[first : first + min(count, _CHECKED_WORDS)]
        return f"{zlib.crc32(' '.join(words).encode()):08x}"


def read_rows(name: str) -> list[Row]:
    with (QUESTIONS / f"{name}.tsv").open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def fetch(package: str, wanted: dict[str, Path]) -> None:
    """Download a package, and save those of its files that `wanted` gives a place for."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "-qq", "download", package], cwd=scratch, check=True)
        unpack = ["dpkg-deb", "--fsys-tarfile", *Path(scratch).glob("*.deb")]
        with (
            subprocess.Popen(unpack, stdout=subprocess.PIPE) as process,
            tarfile.open(fileobj=process.stdout, mode="r|") as archive,
        ):
            for member in archive:
                if member.isfile() and (target := wanted.get(member.name.removeprefix("./"))):
                    source = archive.extractfile(member)
                    packed = member.name.endswith(".gz")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(gzip.decompress(source.read()) if packed else source.read())


def build(folder: Path, questions: list[Row]) -> None:
    """Write the queries, judgments and spans of the documents in `folder`/files."""
    words = {document.id: Words(document.text) for document in read_corpus(folder / "files")}
    queries, unanswered, judgments, spans, lost = [], [], [], [], 0
    for number, row in enumerate(questions):
        name, document, answers = str(number), row["document"], row["answers"]
        query = {"_id": name, "text": row["question"]}
        if answers == NO_ANSWER:
            unanswered.append(query | {"about": document})
            continue
        pointers = [] if answers == WHOLE_DOCUMENT or document not in words else answers.split()
        found = [span for pointer in pointers if (span := words[document].span(pointer))]
        if document not in words or (pointers and not found):
            lost += 1
            continue
        queries.append(query)
        judgments.append(f"{name}\t{document}\t1\n")
        spans += [{"query-id": name, "corpus-id": document, "start": a, "end": b} for a, b in found]
    for name, rows in (("queries", queries), ("unanswered", unanswered), ("spans", spans)):
        _write(folder / f"{name}.jsonl", (json.dumps(row) + "\n" for row in rows))
    split = folder.name.rpartition("-")[2]
    _write(folder / "qrels" / f"{split}.tsv", ["query-id\tcorpus-id\tscore\n", *judgments])
    note(f"{folder}: {len(words)} documents, {len(queries):,} questions, {lost} whose text is gone")


def _write(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines), encoding="utf-8")


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(file_okay=False, path_type=Path))
def main(data_dir: Path) -> None:
    missing: dict[str, dict[str, Path]] = defaultdict(dict)
    for row in read_rows("documents"):
        target = data_dir / f"documentation-{row['split']}" / "files" / row["document"]
        if not target.exists():
            missing[row["package"]][row["path"]] = target
    for package, wanted in missing.items():
        fetch(package, wanted)
    for split in SPLITS:
        build(data_dir / f"documentation-{split}", read_rows(split))


if __name__ == "__main__":
    main()
