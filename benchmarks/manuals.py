"""How often the first passage answers a question about a real manual.

    python benchmarks/manuals.py FOLDER

FOLDER holds the files that manual_questions.tsv names. They come from Debian 12's packages
postgresql-doc-15, python3.11-doc, git-doc, r-doc-pdf and maint-guide. Of Python's, logging.html
is the HOWTO and venv.html is the library's.
"""

import re
from pathlib import Path

import click
from passages import HEADER, compare

from xlnet_retrieval import Document, read_corpus
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.model.builtin import DEFAULT_MODEL

QUESTIONS = Path(__file__).with_name("manual_questions.tsv")


def read_manuals(folder: Path) -> tuple[list[Document], dict[str, str], dict[str, list[Span]]]:
    """The manuals, the questions on them, and where each is answered."""
    documents = {document.id: document for document in read_corpus(folder)}
    queries, gold = {}, {}
    for number, line in enumerate(QUESTIONS.read_text(encoding="utf-8").splitlines(), 1):
        if not line.startswith("#"):
            name, queries[str(number)], pattern = line.split("\t")
            text = documents[name].text if name in documents else ""
            found = re.finditer(pattern.replace(" ", r"\s+"), text)
            gold[str(number)] = [Span(name, *answer.span()) for answer in found]
            if not gold[str(number)]:
                raise click.ClickException(f"{QUESTIONS}:{number}: {folder / name} has no answer")
    return list(documents.values()), queries, gold


@click.command(cls=Reporting, help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--no-neural-peers", is_flag=True)
@click.option("--misses", is_flag=True, help="Print each first passage that does not answer.")
def main(folder: Path, work: Path, model: str, no_neural_peers: bool, misses: bool) -> None:
    corpus, queries, gold = read_manuals(folder)
    print(HEADER)
    hits = compare("manuals", corpus, queries, gold, work, model, not no_neural_peers)
    for name, (hit, *_) in hits.items() if misses else ():
        shown = hit.passages[0]
        if not any(d == hit.id and a < shown.end and shown.start < b for d, a, b in gold[name]):
            note(f"\n{queries[name]}\n{hit.id} {shown.section}\n{shown.text}")


if __name__ == "__main__":
    main()
