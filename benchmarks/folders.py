"""How soon a folder can be searched, and what keeping it current costs.

Every command that is timed is a fresh process. Needs Linux or macOS.
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from xlnet_retrieval import Document, Index, read_corpus

corpus_argument = click.argument("corpus", type=click.Path(exists=True, path_type=Path))
model_option = click.option("--model", help="Another model than the default.")
files_option = click.option("--files", default=20_000, show_default=True)


def command(place: Path, *arguments: object) -> list[str]:
    return [
        sys.executable,
        "-m",
        "xlnet_retrieval",
        "index",
        "--index",
        *map(str, (place, *arguments)),
    ]


def timed(arguments: list[str]) -> tuple[float, float, str]:
    """A command's wall and CPU seconds, and what it said."""
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return time.monotonic() - began, used, done.stderr


def with_model(model: str | None) -> tuple[str, ...]:
    return ("--model", model) if model else ()


def write_files(corpus: Path, folder: Path, count: int) -> list[Path]:
    """Notes of 100 words, 100 to a folder. They have 200 texts, which spares the encoder only."""
    words = [word for document in read_corpus(corpus) for word in document.text.split()]
    starts = random.Random(0).choices(range(len(words) - 100), k=200)
    paths = [folder / f"{number // 100}" / f"{number}.txt" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(words[starts[number % 200] :][:100]), encoding="utf-8")
    return paths


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@corpus_argument
@model_option
def words(corpus: Path, model: str | None) -> None:
    """`index --words-only`, against that and the `index` that finishes it."""
    with tempfile.TemporaryDirectory() as place:
        first = timed(command(Path(place), corpus, "--words-only", *with_model(model)))
        second = timed(command(Path(place)))
    for kind, short, rest in zip(("wall", "CPU"), first[:2], second[:2], strict=True):
        print(f"{kind}: {short:.1f} s of {short + rest:.1f} s, {short / (short + rest):.1%}")


@main.command()
@corpus_argument
@model_option
@files_option
def rerun(corpus: Path, model: str | None, files: int) -> None:
    """`index` over unchanged files, against storing their text. CORPUS lends its words."""
    with tempfile.TemporaryDirectory() as place:
        write_files(corpus, folder := Path(place, "files"), files)
        arguments = command(Path(place, "index"), folder, "--words-only", *with_model(model))
        first, rounds = timed(arguments), [timed(arguments) for _ in range(3)]
    assert all(f"0 changed, {files:,} unchanged" in said for *_, said in rounds)
    for at, kind in enumerate(("wall", "CPU")):
        again = statistics.median(run[at] for run in rounds)
        print(f"{kind}: {again:.2f} s against {first[at]:.2f} s, {first[at] / again:.1f}x as fast")


@main.command()
@corpus_argument
@model_option
@files_option
def watch(corpus: Path, model: str | None, files: int) -> None:
    """The time from an edit until another process finds it. CORPUS lends its words."""
    with tempfile.TemporaryDirectory() as place:
        paths = write_files(corpus, folder := Path(place, "files"), files)
        arguments = command(Path(place, "index"), folder, *with_model(model))
        timed(arguments)
        with (
            subprocess.Popen([*arguments, "--watch"], stderr=subprocess.PIPE, text=True) as watcher,
            Index.open(Path(place, "index")) as index,
        ):
            try:
                assert any("unchanged" in line for line in watcher.stderr)
                delays = [delay(index, path, f"zq{n}x") for n, path in enumerate(paths[:10])]
            finally:
                watcher.terminate()
    for kind, seconds in zip(("by words", "encoded"), zip(*delays, strict=True), strict=True):
        print(f"{kind}: median {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s")


def delay(index: Index, path: Path, word: str) -> tuple[float, float]:
    time.sleep(0.5)
    began = time.monotonic()
    path.write_text(f"{path.read_text(encoding='utf-8')} {word}", encoding="utf-8")
    while not index.search(word, mode="bm25"):
        time.sleep(0.02)
    found = time.monotonic()
    while index.info()["pending"]:
        time.sleep(0.1)
    return found - began, time.monotonic() - began


@main.command()
@corpus_argument
@model_option
def edit(corpus: Path, model: str | None) -> None:
    """The tokens encoded when one word is put into CORPUS's longest document, at 20 places."""
    from xlnet_retrieval import Encoder

    def tokens(text: str) -> int:
        counts: list[int] = []
        document = Document("long", text, longest.title)
        index.add([document], progress=lambda count, _: counts.append(count))
        return sum(counts)

    longest = max(read_corpus(corpus), key=lambda document: len(document.text))
    with tempfile.TemporaryDirectory() as place, Index.create(place, Encoder.load(model)) as index:
        whole, words, costs = tokens(longest.text), longest.text.split(" "), []
        for number in range(1, 21):
            words.insert(len(words) * number // 20, "osprey")
            costs.append(tokens(" ".join(words)))
    print(f"Of {whole:,} tokens: median {statistics.median(costs):,.0f}, at most {max(costs):,}")


if __name__ == "__main__":
    main()
