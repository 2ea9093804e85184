"""Fit a passage ranker, on training splits only.

    python training/passage_ranker.py DATA_DIR [--output MODEL_DIR] [--model MODEL]

With a folder as --output, it becomes that model's own, in MODEL_DIR/retrieval.json. By default it
is the one that the package ships for models with none.

DATA_DIR holds BEIR collections with a spans.jsonl. Beside the fit it prints how often the best
stored passage of the right document answers, also under a ranker fitted on the other collections.
"""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
from labelled import Labelled, headings_in, with_sections

from xlnet_retrieval import Document, Encoder, Index
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.model.folder import PROFILE
from xlnet_retrieval.ranking import passages
from xlnet_retrieval.ranking.passages import PassageWeights
from xlnet_retrieval.search.passages.excerpts import Layout
from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.train.ranker.passage_fit import PassageExample, fit_passages
from xlnet_retrieval.train.ranker.passages import answered, passage_examples

# The most documents to encode of each collection, of those that the encoder was not trained on.
DOCUMENTS = {
    "timeqa-train": 200,
    "cuad-train": 50,
    "trials": 50,
    "medquad": 40,
    "selqa": 200,
    "fairytaleqa": 200,
    "documentation-train": 200,
}
NAMED_ALREADY = ("timeqa-train", "cuad-train")
TUNING_PASSAGES = 192
PACKAGE_MODEL = "xlnet-mini-v2"  # the latest that has no passage ranker of its own
OUTPUT = Path(passages.__file__).with_name(passages.WEIGHTS_FILE)


def with_headings(layout: Layout) -> Layout:
    return replace(layout, outline=Outline(layout.outline.sections or headings_in(layout.text)))


def naming(query: str, document: Document, rng: random.Random) -> str:
    """The query as someone would ask it who also says which document they mean."""
    name = document.title or " ".join(document.text.split()[: rng.randint(4, 12)])
    return rng.choice([f"{name} {query}", f"{name}: {query}", f"{query} {name}"])


@contextmanager
def labelled_index(
    folder: Path, work: Path, encoder: Encoder
) -> Iterator[tuple[Index, list[Document], dict[str, str], dict[str, list[Span]]]]:
    """Yield an index of documents that the encoder has not learned, their queries and spans."""
    part = Labelled.read(folder).for_ranker()
    documents = [document for document in part.documents if document.id in part.judged_documents]
    random.Random(0).shuffle(documents)
    documents = documents[: DOCUMENTS[folder.name]]
    held, spans = {document.id for document in documents}, read_spans(folder / "spans.jsonl")
    usable = (n for n in part.queries if any(span.document in held for span in spans.get(n, ())))
    with Index.create(work / encoder.fingerprint[:12] / "passages" / folder.name, encoder) as index:
        # Headings change what a model with pins makes of a passage, so the ranker must see both.
        index.add(with_sections(d) if n % 2 else d for n, d in enumerate(documents))
        yield index, documents, {name: part.queries[name] for name in usable}, spans


def examples_of(
    folder: Path, work: Path, model: str, most: int
) -> tuple[list[PassageExample], ...]:
    """Make examples of a collection's queries, and of some with the document's name added."""
    with labelled_index(folder, work, Encoder.load(model)) as (index, documents, queries, spans):
        chosen = random.Random(0).sample(sorted(queries), min(most, len(queries)))
        note(f"{folder.name}: {len(chosen):,} queries")
        rng, by_id = random.Random(0), {document.id: document for document in documents}
        some = chosen[: len(chosen) // 3] if folder.name not in NAMED_ALREADY else []
        named = {
            n: naming(queries[n], by_id[min(by_id.keys() & {s.document for s in spans[n]})], rng)
            for n in some
        }
        parts = [
            passage_examples(index, asked, spans, relaid=with_headings).values()
            for asked in ({n: queries[n] for n in chosen}, named)
        ]
    return tuple([example for labelled in part for example in labelled] for part in parts)


def fit(
    data: dict[str, tuple[list[PassageExample], ...]], steps: int, tuning: bool
) -> PassageWeights:
    """Fit new weights, or tune the package's for one model.

    In tuning, collections of plain questions count three times. Those whose queries all name
    their document are the least like a user's.
    """
    pools = {name: plain + named for name, (plain, named) in data.items()}
    if not tuning:
        return fit_passages(list(pools.values()), steps)
    plain = [pool for name, pool in pools.items() if name not in NAMED_ALREADY]
    weighted = [*pools.values(), *plain, *plain]
    return fit_passages(weighted, steps, passages.default_weights(), sampled=TUNING_PASSAGES)


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", type=click.Path(path_type=Path), default=OUTPUT)
@click.option("--model", help=f"The encoder: by default MODEL_DIR's, or else {PACKAGE_MODEL}.")
@click.option("--work", type=click.Path(path_type=Path), default="build/ranker", show_default=True)
@click.option("--queries", "most", default=600, show_default=True, help="The most a collection.")
@click.option("--steps", type=int, help="700, or 400 to tune for a model.")
@click.option("--no-leave-one-out", is_flag=True, help="Skip the fits on the other collections.")
def main(
    data_dir: Path,
    output: Path,
    model: str | None,
    work: Path,
    most: int,
    steps: int | None,
    no_leave_one_out: bool,
) -> None:
    folders = [data_dir / name for name in DOCUMENTS if (data_dir / name).is_dir()]
    if not folders:
        raise click.ClickException(f"{data_dir} has none of {', '.join(DOCUMENTS)}")
    profile = read_json(output / PROFILE) if output.is_dir() else None
    model = model or (PACKAGE_MODEL if profile is None else str(output))
    data = {folder.name: examples_of(folder, work, model, most) for folder in folders}
    tuning = profile is not None
    steps = steps or (400 if tuning else 700)
    weights = fit(data, steps, tuning)
    stored = passages.weights_to_json(weights)
    if profile is None:
        output.write_text(json.dumps(stored) + "\n", encoding="utf-8")
    else:
        write_json(output / PROFILE, profile | {"passage_ranker": stored})

    print("| Training split | Queries | Fitted on all | Fitted on the others |\n|---|--:|--:|--:|")
    for name, (labelled, _) in data.items():
        others = {other: theirs for other, theirs in data.items() if other != name}
        blind = (
            f"{answered(fit(others, steps, tuning), labelled):.3f}"
            if others and not no_leave_one_out
            else ""
        )
        print(
            f"| {name} | {len(labelled)} | {answered(weights, labelled):.3f} | {blind} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
