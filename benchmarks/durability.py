"""Kill writers at random moments, let the next command finish, and compare with a clean build.

python benchmarks/durability.py CORPUS --kills 100 --model DIR [--shards 2]

CORPUS lends its words. Each writer is forked from a process that has the model loaded, so that
the kills land in the writing and not in imports. Needs Linux or macOS.
"""

import multiprocessing
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import count, cycle, islice
from pathlib import Path

import click
from forking import in_child

from xlnet_retrieval import Encoder, Index, StorageError, read_corpus
from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.index import encode, writer
from xlnet_retrieval.storage.schema import FORMAT_VERSION
from xlnet_retrieval.storage.snapshot import Snapshot, Watermark, checksum

# An index lives through these. Then a new one is begun, so that its making is killed too.
STEPS = (
    *("add", "migrate", "watch", "edit", "reencode", "delete"),
    *("add", "migrate", "prune", "reencode", "watch"),
)
KILLS_A_STEP = 4
SAMPLE = Path(__file__).resolve().parents[1] / "tests" / "index" / "samples" / "version-1.zip"
TOLERANCE = 1e-4

Texts = dict[str, str]


def killed_within(seconds: float, function: Callable[[], object]) -> bool:
    """Run a function until it has used this much CPU time. Return whether that cut it short.

    The timer's signal has no handler, so the process ends at once, as by SIGKILL. Unlike a delay
    on the clock, it falls as evenly on a busy machine.
    """

    def doomed() -> None:
        signal.setitimer(signal.ITIMER_PROF, max(seconds, 1e-3))
        function()
        signal.setitimer(signal.ITIMER_PROF, 0)

    (child := multiprocessing.get_context("fork").Process(target=doomed)).start()
    child.join()
    if child.exitcode not in (0, -signal.SIGPROF):
        raise SystemExit("A step failed before it was killed; its error is above.")
    return child.exitcode != 0


def cost(function: Callable[[], object]) -> float:
    began = time.process_time()
    function()
    return time.process_time() - began


def stored(snapshot: Snapshot) -> list[tuple[str, object]]:
    entries = list(snapshot.entries_after(Watermark()))
    return [(e.id, (snapshot.document(e), checksum(snapshot.encoded(e)))) for e in entries]


def contents(index: Index) -> dict[str, object]:
    """Each document with the checksum of its passages, vectors and codes."""
    documents = [each for some in index.shards.read(stored) for each in some]
    found = dict(documents)
    assert len(found) == len(documents), "a document is doubled"
    return found


def scores(index: Index, query: str, mode: str) -> dict[str, float]:
    return {hit.id: hit.score for hit in index.search(query, None, mode=mode, passages=0)}


def difference(ours: Index, theirs: Index, query: str, mode: str) -> float:
    found, expected = scores(ours, query, mode), scores(theirs, query, mode)
    assert found.keys() == expected.keys(), f"{mode} finds other documents"
    worst = max((abs(found[name] - expected[name]) for name in found), default=0.0)
    assert worst <= TOLERANCE, f"{mode} scores differ by {worst}"
    return worst


class Trial:
    """A folder of files, and the index that follows it."""

    def __init__(
        self,
        place: Path,
        encoders: list[Encoder],
        shards: int | None,
        words: list[str],
        rng: random.Random,
    ) -> None:
        """The index has the first of two encoders. `reencode` moves it to the other."""
        self.place, self.encoders, self.shards = place, list(encoders), shards
        self.words, self.rng = words, rng
        self.files, self.index = place / "files", place / "index"
        self.texts: Texts = {}
        self._names = (f"{number}.txt" for number in count())
        self.files.mkdir(parents=True)

    def open(self, folder: Path) -> Index:
        """Open an index with whichever of the loaded encoders it has now."""
        index = Index.open(folder)
        has = index.info()["fingerprint"]
        index.shards.set_encoder(next(each for each in self.encoders if each.fingerprint == has))
        return index

    def text(self, length: int) -> str:
        start = self.rng.randrange(len(self.words) - length)
        return " ".join(self.words[start : start + length])

    def change(self, step: str) -> None:
        """Decide what the files will hold."""
        rng, texts = self.rng, self.texts
        if step == "reencode":
            self.encoders.reverse()
        for name in islice(self._names, {"add": 8, "watch": 2}.get(step, 0)):
            texts[name] = self.text(rng.randint(20, 200))
        if step in ("edit", "watch"):
            for name in rng.sample(sorted(texts), 4):
                at = rng.randrange(len(texts[name]))
                texts[name] = f"{texts[name][:at]} {self.text(3)} {texts[name][at:]}"
        if step in ("delete", "prune", "watch"):
            gone = [texts.pop(name) for name in rng.sample(sorted(texts), 2)]
            if step != "delete":
                texts[next(self._names)] = gone[0]  # a rename

    def write_files(self) -> None:
        for name, text in self.texts.items():
            path = self.files / name
            if not path.exists() or path.read_text(encoding="utf-8") != text:
                (draft := self.files / ".draft").write_text(text, encoding="utf-8")
                draft.replace(path)
        for path in self.files.iterdir():
            if path.name not in self.texts:
                path.unlink()

    def command(self, step: str, before: Texts, folder: Path | None = None) -> None:
        if step == "add":
            with Index.create(folder or self.index, self.encoders[0], shards=self.shards) as index:
                index.add(read_corpus(self.files))
            return
        with self.open(self.index) as index:
            if step == "delete":
                index.delete(before.keys() - self.texts)
            elif step == "reencode":
                index.reencode(self.encoders[0])
            else:
                index.sync()

    def watch(self) -> None:
        """Change the files under a watcher, and stop it once it has caught up."""
        stop, begun = threading.Event(), threading.Event()
        with self.open(self.index) as index:

            def edit() -> None:
                begun.wait()
                self.write_files()
                while self.phase(index) != "upkeep":
                    time.sleep(0.1)
                stop.set()

            threading.Thread(target=edit, daemon=True).start()
            index.watch(stop, on_change=lambda _: begun.set())

    def phase(self, index: Index) -> str:
        if {document.id: document.text for document in index} != self.texts:
            return "words"
        is_moving = index.shards.head.model.fingerprint != self.encoders[0].fingerprint
        return "vectors" if index.shards.pending() or is_moving else "upkeep"

    def is_made(self) -> bool:
        try:
            Index.open(self.index).close()
        except StorageError:
            return False
        return True

    def require_whole(self, before: Texts) -> str:
        """Each document is as it was before the command, or as it will be. Returns the phase."""
        if not self.is_made():
            assert not before, "the index has gone"
            return "words"
        with self.open(self.index) as index:
            assert (errors := index.check()) == [], errors
            listed = [hit.id for hit in index.search(k=None, passages=0)]
            assert len(set(listed)) == len(listed), "a document is doubled"
            for name in {*listed, *before, *self.texts}:
                stored = (document := index.get(name)) and document.text
                assert stored in (before.get(name), self.texts.get(name)), f"{name} is lost or cut"
            assert set(scores(index, self.text(6), "hybrid")) <= set(listed)
            return self.phase(index)

    def finish(self, step: str, before: Texts, query: str) -> float:
        """Finish the command, and return the largest difference from a clean build's scores."""
        self.command(step, before)
        clean, copy = self.place / "clean", self.place / "repaired"
        self.command("add", {}, clean)
        shutil.copytree(self.index, copy)  # so that the index itself keeps its scars
        with self.open(copy) as ours, self.open(clean) as theirs:
            assert contents(ours) == contents(theirs), "it differs from a clean build"
            assert ours.info()["fingerprint"] == self.encoders[0].fingerprint
            assert ours.info()["roots"] == theirs.info()["roots"], "its root is forgotten"
            dense = difference(ours, theirs, query, "dense")
            assert ours.check(repair=True) == []
            worst = max(dense, difference(ours, theirs, query, "bm25"))
        for folder in (clean, copy):
            shutil.rmtree(folder)
        return worst

    def kill(self, step: str, costs: dict[str, float], most: int) -> tuple[list[str], float]:
        """Kill a command, and then its reruns. Return each kill's phase, and the difference."""
        before, phases = dict(self.texts), []
        self.change(step)
        if step != "watch":
            self.write_files()
        run = self.watch if step == "watch" else partial(self.command, step, before)
        if step not in costs:  # its first turn only measures it
            costs[step], most = in_child(partial(cost, run)), 0
        while len(phases) < most:
            seconds = self.rng.uniform(0, costs[step] / (1 + len(phases)))  # as less is left to do
            if not killed_within(seconds, run):
                break
            phases.append(in_child(partial(self.require_whole, before)))
        self.write_files()
        return phases, in_child(partial(self.finish, step, before, self.text(6)))

    def kill_migration(self, original: Path, costs: dict[str, float]) -> list[str]:
        """The same for opening an index of format 1, which must change nothing."""
        copy, query = self.place / "migrated", self.text(6)

        def migrate() -> None:
            Index.open(copy).close()

        def compare() -> str:
            with closing(sqlite3.connect(copy / "index.sqlite")) as database:
                (found,) = database.execute("PRAGMA user_version").fetchone()
            shutil.copytree(original, whole := self.place / "whole")
            with Index.open(copy) as ours, Index.open(whole) as theirs:
                assert contents(ours) == contents(theirs), "it differs from an unbroken migration"
                assert difference(ours, theirs, query, "bm25") == 0
                assert ours.info()["fields"] == theirs.info()["fields"]
                assert (ours.check(), ours.info()["format_version"]) == ([], FORMAT_VERSION)
            shutil.rmtree(whole)
            return f"format {found}"

        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(original, copy)
        if "migrate" not in costs:
            costs["migrate"] = in_child(partial(cost, migrate))
        elif killed_within(self.rng.uniform(0, costs["migrate"]), migrate):
            return [in_child(compare)]
        return []


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="Another model than the default.")
@click.option("--format-1", "old", type=Path, help="An index to migrate.  [default: the tests']")
@click.option("--kills", default=50, show_default=True)
@click.option("--shards", type=int, help="Give the index this many.")
@click.option("--seed", default=0, show_default=True)
def main(
    corpus: Path, model: str | None, old: Path | None, kills: int, shards: int | None, seed: int
) -> None:
    limit_threads(1)  # a pool of threads does not survive a fork
    for module in ("watchfiles", "xlnet_retrieval.index.watch", "xlnet_retrieval.index.reencode"):
        import_module(module)
    # So that these small commands commit several times in each phase.
    writer.BATCH_SECONDS, writer.BATCH_DOCUMENTS, encode.JOB_SECONDS = 0.02, 3, 0.01
    encoders = [Encoder.load(model, device="cpu", memory_length=n) for n in (None, 8)]
    rng = random.Random(seed)
    words = [word for document in islice(read_corpus(corpus), 20) for word in document.text.split()]
    landed, costs, worst = Counter[tuple[str, str]](), {}, 0.0
    with tempfile.TemporaryDirectory() as top:
        place, original = Path(top, "trial"), Path(top, "original")
        if old:
            shutil.copytree(old, original)
        else:
            with zipfile.ZipFile(SAMPLE) as sample:
                sample.extractall(original)
        for number, step in cycle(enumerate(STEPS)):
            if landed.total() == kills:
                break
            if not number:
                shutil.rmtree(place, ignore_errors=True)
                trial = Trial(place, encoders, shards, words, rng)
            if step == "migrate":
                phases = trial.kill_migration(original, costs)
            else:
                phases, gap = trial.kill(step, costs, min(KILLS_A_STEP, kills - landed.total()))
                worst = max(worst, gap)
            landed.update((step, phase) for phase in phases)
            if number == len(STEPS) - 1:
                print(f"{landed.total()} kills so far", file=sys.stderr)
    print(
        f"{landed.total()} kills: no document lost or doubled, and every encoding as in a clean "
        f"build. Scores differ from a clean build's by at most {worst:.1e}."
    )
    for step in dict.fromkeys(STEPS):
        found = [f"{n} in {phase}" for (name, phase), n in sorted(landed.items()) if name == step]
        print(f"{step}: {', '.join(found) or 'none'}")


if __name__ == "__main__":
    main()
