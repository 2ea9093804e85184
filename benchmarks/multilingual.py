"""How often the first passage answers in other languages, beside our own `bm25` mode.

    python benchmarks/multilingual.py DATA_DIR [de zh ...]

DATA_DIR holds XQuAD as BEIR folders with a spans.jsonl, named xquad-de and so on. Their articles
are translations of each other, so each is also asked the next language's questions, and should put
the right article first. The indexes are kept, so a rerun only repeats the searches.
"""

import random
from pathlib import Path

import click
import numpy as np

from xlnet_retrieval import Encoder, Hit, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.model.builtin import MULTILINGUAL_MODEL

LANGUAGES = {"de": "german", "zh": "chinese", "th": "thai", "ru": "russian", "ar": "arabic"}

Run, Gold = dict[str, list[Hit]], dict[str, list[Span]]


def ask(index: Index, folder: Path, most: int, mode: str, passages: int) -> tuple[Run, Gold]:
    queries, spans = read_queries(folder), read_spans(folder / "spans.jsonl")
    names = random.Random(0).sample(sorted(queries), min(most, len(queries)))
    hits = index.search_many([queries[name] for name in names], 1, mode=mode, passages=passages)
    return dict(zip(names, hits, strict=True)), {name: spans[name] for name in names}


def answered(run: Run, gold: Gold) -> str:
    return f"{evaluate(run, spans=gold, metrics=['answer@1'])['answer@1']:.3f}"


def right_article(run: Run, gold: Gold) -> str:
    return f"{np.mean([run[name][0].id == gold[name][0].document for name in gold]):.3f}"


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("codes", nargs=-1, type=click.Choice(list(LANGUAGES)))
@click.option("--work", type=click.Path(path_type=Path), default="build/xquad", show_default=True)
@click.option("--queries", "most", default=400, show_default=True, help="A random sample of each.")
def main(data_dir: Path, codes: tuple[str, ...], work: Path, most: int) -> None:
    encoder = Encoder.load(MULTILINGUAL_MODEL)
    print("| Articles | `bm25` | Default | Asked in | `dense` | Default |")
    print("|---|--:|--:|---|--:|--:|")
    for code in codes or LANGUAGES:
        other = [*LANGUAGES, *LANGUAGES][list(LANGUAGES).index(code) + 1]
        own, foreign = data_dir / f"xquad-{code}", data_dir / f"xquad-{other}"
        with Index.create(work / code, encoder, language=LANGUAGES[code]) as index:
            index.add(read_corpus(own))
            cells = [
                LANGUAGES[code].title(),
                *(answered(*ask(index, own, most, mode, 1)) for mode in ("bm25", "knrm")),
                LANGUAGES[other].title(),
                *(right_article(*ask(index, foreign, most, mode, 0)) for mode in ("dense", "knrm")),
            ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
