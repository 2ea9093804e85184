"""Kill writers at random moments, run the same command again, and compare with a clean build.

python benchmarks/durability.py CORPUS --kills 50

CORPUS lends its words. Each writer is forked from a process that has the model loaded, so that
the kills land in the writing and not in imports. Needs Linux or macOS.
"""

import random
import shutil
import tempfile
import time
from collections import Counter
from functools import partial
from importlib import import_module
from itertools import count, islice
from pathlib import Path

import click
import torch
from forking import in_child, killed_after

from xlnet_retrieval import Encoder, Index, read_corpus
from xlnet_retrieval.index import pace
from xlnet_retrieval.index.folder import holds_index

STEPS = ("add", "replace", "delete", "add", "prune", "replace")
STEPS_AN_INDEX = 7  # then a new one is begun, so that its making is killed too
TOLERANCE = {"dense": 2e-3, "bm25": 1e-4}  # vectors are int8, and batches move their last bits

Texts = dict[str, str]


class Trial:
    """A folder of files, and the index that follows it."""

    def __init__(self, place: Path, encoder: Encoder, words: list[str], rng: random.Random) -> None:
        self.place, self.encoder, self.words, self.rng = place, encoder, words, rng
        self.files, self.index = place / "files", place / "index"
        self.texts: Texts = {}
        self._names = (f"{number}.txt" for number in count())
        self.files.mkdir(parents=True)

    def text(self, length: int) -> str:
        start = self.rng.randrange(len(self.words) - length)
        return " ".join(self.words[start : start + length])

    def change(self, step: str) -> list[str]:
        if step == "add":
            names = list(islice(self._names, 12))
        else:
            names = self.rng.sample(sorted(self.texts), self.rng.randint(1, len(self.texts) // 2))
        for name in names:
            if step in ("add", "replace"):
                self.texts[name] = self.text(self.rng.randint(20, 300))
                (self.files / name).write_text(self.texts[name], encoding="utf-8")
            else:
                del self.texts[name]
                (self.files / name).unlink()
        return names

    def command(self, folder: Path, step: str = "add", names: list[str] | None = None) -> float:
        began = time.monotonic()
        with Index.create(folder, self.encoder) as index:
            if step == "delete":
                index.delete(names or [])
            else:
                index.add(read_corpus(self.files), prune=step == "prune")
        return time.monotonic() - began

    def require_whole(self, before: Texts) -> None:
        """Each document is as it was before the command, or as it will be after."""
        if not holds_index(self.index):
            assert not before, "the index has gone"
            return
        with Index.open(self.index, self.encoder) as index:
            assert (faults := index.check()) == [], faults
            listed = [hit.id for hit in index.search(k=None, passages=0)]
            assert len(set(listed)) == len(listed), "a document is doubled"
            for name in {*listed, *before, *self.texts}:
                stored = (document := index.get(name)) and document.text
                assert stored in (before.get(name), self.texts.get(name)), f"{name} is lost or cut"

    def differences(self, queries: list[str]) -> dict[str, float]:
        """The largest difference from a clean build's score, over all documents, in each mode."""
        self.require_whole(self.texts)
        clean, copy = self.place / "clean", self.place / "repaired"
        self.command(clean)
        shutil.copytree(self.index, copy)  # so that the index itself keeps its scars
        worst = dict.fromkeys(TOLERANCE, 0.0)
        with Index.open(copy, self.encoder) as ours, Index.open(clean, self.encoder) as theirs:
            for mode in worst:
                assert mode == "dense" or ours.check(repair=True) == []
                for query in queries:
                    hits = [each.search(query, None, mode=mode) for each in (ours, theirs)]
                    found, expected = ({hit.id: hit.score for hit in each} for each in hits)
                    assert found.keys() == expected.keys(), f"{mode} finds other documents"
                    gaps = (abs(found[name] - expected[name]) for name in found)
                    worst[mode] = max([worst[mode], *gaps])
                assert worst[mode] <= TOLERANCE[mode], f"{mode} scores differ by {worst[mode]}"
        for folder in (clean, copy):
            shutil.rmtree(folder)
        return worst

    def kill(self, step: str) -> tuple[bool, dict[str, float]]:
        """Whether the kill came before the command's end, and the differences afterwards."""
        before = dict(self.texts)
        names, rehearsal = self.change(step), self.place / "rehearsal"
        if self.index.exists():
            shutil.copytree(self.index, rehearsal)
        seconds = in_child(partial(self.command, rehearsal, step, names))
        shutil.rmtree(rehearsal)
        command = partial(self.command, self.index, step, names)
        landed = killed_after(self.rng.uniform(0, seconds), command)
        in_child(partial(self.require_whole, before))
        in_child(command)
        return landed, in_child(partial(self.differences, [self.text(6) for _ in range(3)]))


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="Another model than the default.")
@click.option("--kills", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(corpus: Path, model: str | None, kills: int, seed: int) -> None:
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    import_module("faiss")
    pace.COMMIT_SECONDS = 0.1  # so that these small commands commit several times each
    encoder, rng = Encoder.load(model, device="cpu"), random.Random(seed)
    words = [word for document in islice(read_corpus(corpus), 20) for word in document.text.split()]
    landed, worst = Counter[str](), dict.fromkeys(TOLERANCE, 0.0)
    while landed.total() < kills:
        with tempfile.TemporaryDirectory() as place:
            trial = Trial(Path(place), encoder, words, rng)
            for number in range(STEPS_AN_INDEX):
                if landed.total() < kills:
                    step = STEPS[number % len(STEPS)]
                    in_time, differences = trial.kill(step)
                    landed[step] += in_time
                    worst = {mode: max(worst[mode], differences[mode]) for mode in worst}
    print(
        f"{landed.total()} kills ({', '.join(f'{n} in {step}' for step, n in landed.items())}): "
        "no document lost or doubled. Scores differ from a clean build's by at most "
        f"{worst['dense']:.1e} (dense) and {worst['bm25']:.1e} (BM25, after repair)."
    )


if __name__ == "__main__":
    main()
