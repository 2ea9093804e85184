"""How indexing's time and memory grow, what a second run costs, and how fast a limit refuses.

Every figure comes from a fresh process. Needs Linux.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from forking import in_child

from xlnet_retrieval import Document, read_corpus
from xlnet_retrieval.options import MAX_QUERY_LENGTH

MEMORY_CAP = 4 << 30
corpus_argument = click.argument("corpus", type=click.Path(exists=True, path_type=Path))
model_option = click.option("--model", help="Another model than the default.")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float = 0.0

    def beside(self, other: "Cost") -> str:
        return (
            f"{self.seconds:.2f} s against {other.seconds:.2f} s, "
            f"{self.seconds / other.seconds:.3g}x ({self.cpu_seconds / other.cpu_seconds:.3g}x "
            f"in CPU time: {self.cpu_seconds:.2f} s against {other.cpu_seconds:.2f} s)"
        )


def documents_of(words: list[str], count: int, length: int) -> Iterator[Document]:
    """Random stretches of the corpus, so that small and large samples read alike."""
    rng = random.Random(0)
    for number in range(count):
        starts = [rng.randrange(len(words) - 50) for _ in range(length // 50)]
        text = " ".join(" ".join(words[start : start + 50]) for start in starts)
        yield Document(str(number), text, f"No. {number}")


def cost_of_adding(corpus: Path, model: str | None, count: int, length: int) -> Cost:
    """Without imports and the model's loading, which would flatter the ratios.

    Documents are made as they are wanted, so that the input is no part of the peak.
    """
    from xlnet_retrieval import Encoder, Index

    words = [word for document in read_corpus(corpus) for word in document.text.split()]
    documents = documents_of(words, count, length)
    with tempfile.TemporaryDirectory() as place, Index.create(place, Encoder.load(model)) as index:
        began, cpu_began = time.monotonic(), time.process_time()
        index.add(documents)
        seconds, cpu_seconds = time.monotonic() - began, time.process_time() - cpu_began
        assert index.search("who agreed to the budget")
    return Cost(seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def command(*arguments: object, capped: bool = False) -> tuple[Cost, str]:
    """Its cost, and what it wrote to stderr."""
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = subprocess.run(
        [sys.executable, "-m", "xlnet_retrieval", *map(str, arguments)],
        capture_output=True,
        text=True,
        preexec_fn=cap if capped else None,
    )
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    if result.returncode != capped or "Traceback" in result.stderr:
        raise click.ClickException(f"exit status {result.returncode}: {result.stderr}")
    return Cost(time.monotonic() - began, cpu_seconds), result.stderr


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@corpus_argument
@model_option
@click.option("--words", default=100_000, show_default=True, help="In the shorter document.")
@click.option("--documents", default=1000, show_default=True, help="In the smaller collection.")
def growth(corpus: Path, model: str | None, words: int, documents: int) -> None:
    """Ten times the words in one document, and ten times the documents of 100 words."""
    for label, sizes in (
        (f"A document of {10 * words:,} words", ((1, words), (1, 10 * words))),
        (f"{10 * documents:,} documents", ((documents, 100), (10 * documents, 100))),
    ):
        small, large = (in_child(partial(cost_of_adding, corpus, model, *size)) for size in sizes)
        peaks = f"{large.megabytes:,.0f} MB against {small.megabytes:,.0f} MB"
        print(f"{label}: {large.beside(small)}; peak RAM {peaks}", flush=True)


@main.command()
@corpus_argument
@model_option
def rerun(corpus: Path, model: str | None) -> None:
    """The same `index` command twice."""
    with tempfile.TemporaryDirectory() as place:
        arguments = ("index", corpus, "--index", place, *(("--model", model) if model else ()))
        (first, _), (second, report) = command(*arguments), command(*arguments)
    if "Model " in report or "0 added, 0 changed" not in report:
        raise click.ClickException(f"the second run encoded something: {report}")
    print(f"Second run, with nothing encoded: {second.beside(first)}")


@main.command()
@model_option
def limits(model: str | None) -> None:
    """A query, a phrase and a filter past their limits, under a cap of 4 GB."""
    with tempfile.TemporaryDirectory() as place:
        index, queries, records = (Path(place, name) for name in ("index", "q.tsv", "c.jsonl"))
        records.write_text(json.dumps({"id": "a", "text": "red kite"}))
        queries.write_text("q\t" + "kite " * 20 * MAX_QUERY_LENGTH)
        command("index", records, "--index", index, *(("--model", model) if model else ()))
        for label, arguments in (
            ("A query of 25 MB", ("run", queries, "--output", Path(place, "run"))),
            ("A phrase", ("search", "--phrase", "kite " * 20_000, "--max-query-length", 50_000)),
            ("100,000 parentheses", ("search", "kite", "--where", "(" * 100_000)),
        ):
            cost, message = command(*arguments, "--index", index, capped=True)
            if "--max-" not in message:
                raise click.ClickException(f"refused for another reason: {message}")
            print(f"{label}: refused in {cost.seconds:.2f} s ({cost.cpu_seconds:.2f} s of CPU)")


if __name__ == "__main__":
    main()
