"""Making a large index out of the passages of real ones, with no encoding.

python benchmarks/derived.py INDEX... --output DIR --passages 1000000

A document has the length of a real one, and is spliced from stretches of that collection. Each
passage keeps its text and token codes. Its vector is moved along the difference of two other real
vectors, so that copies of one passage are further apart than real neighbours are.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import click
import numpy as np

from xlnet_retrieval import Document, Index
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.head import quantise
from xlnet_retrieval.records import Encoded
from xlnet_retrieval.storage.snapshot import Watermark
from xlnet_retrieval.storage.vectors.int8 import as_unit

PARENT_COSINE = 0.85
_STRETCH = 16  # passages
_COMMITS = 40  # so that the word index has many files, as after a real build


@dataclass
class Collection:
    texts: list[str] = field(default_factory=list)
    codes: list[bytes] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # of its documents, in passages
    vectors: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def read(cls, folder: Path) -> "Collection":
        collection, rows = cls(), []
        with Index.open(folder) as index, index.shards.head.store.snapshot() as snapshot:
            for entry in snapshot.entries_after(Watermark()):
                text, encoded = snapshot.text(entry), snapshot.encoded(entry)
                collection.texts += [text[start:end] for start, end in encoded.offsets]
                collection.codes += encoded.codes
                collection.lengths.append(entry.passages)
                rows.append(encoded.vectors)
        collection.vectors = as_unit(np.concatenate(rows))
        return collection

    def spliced(self, length: int, rng: np.random.Generator) -> tuple[str, Encoded]:
        firsts = rng.integers(len(self.texts), size=math.ceil(length / _STRETCH))
        chosen = (firsts[:, None] + np.arange(_STRETCH)).ravel()[:length] % len(self.texts)
        one, other = self.vectors[rng.integers(len(self.texts), size=(2, length))]
        noise = as_unit(one - other) * math.sqrt(1 - PARENT_COSINE**2)
        vectors = PARENT_COSINE * self.vectors[chosen] + noise
        texts = [self.texts[at] for at in chosen]
        sizes = np.array(list(map(len, texts)))
        ends = (sizes + 1).cumsum() - 1
        offsets, codes = np.stack([ends - sizes, ends], axis=1), [self.codes[at] for at in chosen]
        whole = quantise(vectors.sum(axis=0))
        return " ".join(texts), Encoded(whole, offsets, quantise(vectors), codes)


def derive(
    real: Sequence[Path], folder: Path, passages: int, clock: Callable[[], float]
) -> list[str]:
    """Goes on from wherever an earlier call stopped. Returns what it cost, if it did anything."""
    seconds = Counter[str]()

    @contextmanager
    def measuring(name: str) -> Iterator[None]:
        began = clock()
        yield
        seconds[name] += clock() - began

    with Index.open(real[0]) as first, Index.create(folder, first.encoder) as index:
        held = before = index.info()["passages"]
        collections = list(map(Collection.read, real)) if held < passages else []
        shapes = [(each, length) for each in collections for length in each.lengths]
        rng = np.random.default_rng([passages, held])
        while held < passages:
            batch, goal = [], min(passages, held + passages // _COMMITS)
            while held < goal:
                collection, length = shapes[rng.integers(len(shapes))]
                text, encoded = collection.spliced(min(length, passages - held), rng)
                batch.append((Document(f"at-{held}", text), encoded))
                held += len(encoded.codes)
            with measuring("the store"), index.shards.head.store.transaction() as transaction:
                for document, encoded in batch:
                    transaction.insert(document, "{}", encoded)
            with measuring("the word index"):
                index.shards.head.views.sync()
        with measuring("training and compressing"):
            index.add([])
    if held == before:
        return []
    costs = (f"{1e6 * spent / (held - before):.0f} for {name}" for name, spent in seconds.items())
    return [f"Built {folder}. Microseconds a passage: {', '.join(costs)}"]


@click.command(cls=Reporting, help=__doc__)
@click.argument(
    "real", metavar="INDEX...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--passages", default=1_000_000, show_default=True)
def main(real: tuple[Path, ...], output: Path, passages: int) -> None:
    print(*derive(real, output, passages, time.process_time), sep="\n")


if __name__ == "__main__":
    main()
