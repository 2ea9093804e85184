"""A pass that catches a file in the middle of a save removes none of its documents."""

import threading
import time
from types import SimpleNamespace

import pytest

from xlnet_retrieval import read_corpus
from xlnet_retrieval.index import ingest
from xlnet_retrieval.index.scan import saving

HEADER, FIRST, SECOND = "id,text\n", "r1,kittiwake\n", "r2,little tern\n"
# The file, how a save begins, and what the file holds when it ends.
SAVES = {
    "emptied": ("a.txt", lambda path: path.write_text(""), "osprey"),
    "moved aside": ("a.txt", lambda path: path.rename(path.with_name(".a.txt~")), "osprey"),
    "emptied records": ("birds.csv", lambda path: path.write_text(HEADER), HEADER + SECOND + FIRST),
    "half of the records": (
        "birds.csv",
        lambda path: path.write_text(HEADER + FIRST),
        HEADER + FIRST + SECOND,
    ),
}


@pytest.fixture
def notes(index, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    for name in "abcdef":
        (notes / f"{name}.txt").write_text(f"note {name}")
    (notes / "birds.csv").write_text(HEADER + FIRST + SECOND)
    index.add(read_corpus(notes))
    return notes


def while_it_waits(monkeypatch, action):
    clock = SimpleNamespace(sleep=lambda _: action(), monotonic=time.monotonic)
    monkeypatch.setattr(saving, "time", clock)


def first_pass_of_a_watcher(index):
    stop, passes = threading.Event(), []
    index.watch(stop, on_change=lambda summary: (passes.append(summary), stop.set()))
    return passes[0]


@pytest.mark.parametrize("save", SAVES)
def test_a_watcher_waits_for_a_save_to_end(index, notes, monkeypatch, save):
    name, begin, text = SAVES[save]
    begin(notes / name)
    (notes / "f.txt").unlink()
    while_it_waits(monkeypatch, lambda: (notes / name).write_text(text))

    assert first_pass_of_a_watcher(index).removed == ["f.txt"]
    summary = index.sync()

    assert (summary.added, summary.removed, len(index)) == (0, [], 7)
    assert index.get("a.txt").text == ("osprey" if name == "a.txt" else "note a")


@pytest.mark.parametrize(
    ("save", "removed"),
    list(zip(SAVES, [["a.txt"], ["a.txt"], ["r1", "r2"], ["r2"]], strict=True)),
)
def test_what_stays_away_is_removed(index, notes, monkeypatch, save, removed):
    name, begin, _ = SAVES[save]
    begin(notes / name)
    while_it_waits(monkeypatch, lambda: None)

    assert sorted(first_pass_of_a_watcher(index).removed) == removed


def test_a_watched_file_that_never_rests_loses_its_old_records_at_last(index, notes, monkeypatch):
    def append():
        with (notes / "birds.csv").open("a") as file:
            file.write("\n")

    (notes / "birds.csv").write_text(HEADER + FIRST)
    while_it_waits(monkeypatch, append)
    monkeypatch.setattr(saving, "MOST_SECONDS", 0.3)
    stop = threading.Event()
    (limit := threading.Timer(30, stop.set)).start()
    passes = []

    index.watch(stop, on_change=lambda each: (passes.append(each), each.removed and stop.set()))
    limit.cancel()

    assert [summary.removed for summary in passes] == [[], ["r2"]]


@pytest.mark.parametrize("save", SAVES)
def test_one_pass_keeps_a_file_that_gave_nothing_and_is_back(index, notes, monkeypatch, save):
    name, begin, text = SAVES[save]
    plan = ingest.plan_removal

    def after_the_save(*arguments):
        (notes / name).write_text(text)
        return plan(*arguments)

    begin(notes / name)
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "plan_removal", after_the_save)
        # It cannot tell a half-written file from a log that is always growing.
        assert index.sync().removed == (["r2"] if save == "half of the records" else [])

    index.sync()
    assert len(index) == 8
