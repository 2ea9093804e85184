"""How often the first passage answers in other languages, beside our own `bm25` mode.

    python benchmarks/multilingual.py DATA_DIR [de zh ...]

DATA_DIR holds XQuAD as BEIR folders with a spans.jsonl, named xquad-de and so on. Its questions
are translations of each other, so each language is also asked the next one's. The indexes are
kept, so a rerun only repeats the searches.
"""

import random
from pathlib import Path

import click

from xlnet_retrieval import Encoder, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.model.builtin import MULTILINGUAL_MODEL

LANGUAGES = {"de": "german", "zh": "chinese", "th": "thai", "ru": "russian", "ar": "arabic"}


def answered(index: Index, queries: dict[str, str], gold: dict[str, list[Span]], mode: str) -> str:
    hits = index.search_many([queries[name] for name in gold], 1, mode=mode, passages=1)
    means = evaluate(dict(zip(gold, hits, strict=True)), spans=gold, metrics=["answer@1"])
    return f"{means['answer@1']:.3f}"


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("codes", nargs=-1, type=click.Choice(list(LANGUAGES)))
@click.option("--work", type=click.Path(path_type=Path), default="build/xquad", show_default=True)
@click.option("--queries", "most", default=400, show_default=True, help="A random sample of each.")
def main(data_dir: Path, codes: tuple[str, ...], work: Path, most: int) -> None:
    encoder = Encoder.load(MULTILINGUAL_MODEL)
    print("| Language | `bm25` | Default | Asked in | `dense` | Default |\n|---|--:|--:|---|--:|--:|")
    for code in codes or LANGUAGES:
        other = [*LANGUAGES, *LANGUAGES][list(LANGUAGES).index(code) + 1]
        folder = data_dir / f"xquad-{code}"
        queries, spans = read_queries(folder), read_spans(folder / "spans.jsonl")
        names = random.Random(0).sample(sorted(queries), min(most, len(queries)))
        gold, foreign = {n: spans[n] for n in names}, read_queries(data_dir / f"xquad-{other}")
        with Index.create(work / code, encoder, language=LANGUAGES[code]) as index:
            index.add(read_corpus(folder))
            cells = [
                LANGUAGES[code].title(),
                *(answered(index, queries, gold, mode) for mode in ("bm25", "knrm")),
                LANGUAGES[other].title(),
                *(answered(index, foreign, gold, mode) for mode in ("dense", "knrm")),
            ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
