"""A pass that catches a file in the middle of a save removes none of its documents."""

import os
import threading
import time
from types import SimpleNamespace

import pytest

from xlnet_retrieval import Document, read_corpus
from xlnet_retrieval.corpus import discovery, gitignore
from xlnet_retrieval.index import ingest
from xlnet_retrieval.index.scan import saving, stamps
from xlnet_retrieval.index.watch import watch
from xlnet_retrieval.index.writer import AddOptions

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


def after_the_listing(monkeypatch, action):
    """Do `action` once, between a pass's listing and its reading."""
    actions, scan = [action], ingest.Scan

    def late(*arguments):
        while actions:
            actions.pop()()
        return scan(*arguments)

    monkeypatch.setattr(ingest, "Scan", late)


def passes_until(index, is_last, **options):
    stop, passes = threading.Event(), []
    (limit := threading.Timer(30, stop.set)).start()
    try:
        watch(
            index.shards.only,
            stop,
            lambda summary: (passes.append(summary), is_last(summary) and stop.set()),
            options=AddOptions(prune=None, **options),
        )
    finally:
        limit.cancel()
    return passes


def first_pass_of_a_watcher(index, **options):
    return passes_until(index, lambda _: True, **options)[0]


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

    passes = passes_until(index, lambda summary: summary.removed)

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


@pytest.mark.parametrize("moment", ["while its folder is listed", "after the listing"])
def test_a_watched_file_that_moves_during_a_pass_keeps_its_vectors(
    index, notes, monkeypatch, encoded, moment
):
    enter = discovery._enter

    def move():
        if (notes / "b.txt").exists():
            (notes / "b.txt").rename(notes / "moved.txt")

    if moment == "after the listing":
        after_the_listing(monkeypatch, move)
    else:
        monkeypatch.setattr(discovery, "_enter", lambda *arguments: (enter(*arguments), move()))
    while_it_waits(monkeypatch, lambda: None)

    passes = passes_until(index, lambda summary: summary.added)
    index.sync()

    assert [(each.added, each.removed) for each in passes] == [(0, []), (1, ["b.txt"])]
    assert (encoded, index.info()["pending"]) == ([], 0)


@pytest.mark.skipif(os.name != "posix", reason="makes a link")
def test_a_watched_link_that_leads_nowhere_loses_its_document(index, notes, monkeypatch):
    (notes / "b.txt").unlink()
    (notes / "b.txt").symlink_to(notes / "nowhere.txt")
    while_it_waits(monkeypatch, lambda: None)

    assert first_pass_of_a_watcher(index).removed == ["b.txt"]


def test_a_root_that_goes_during_a_pass_keeps_its_documents(index, notes, monkeypatch, caplog):
    (notes / "a.txt").write_text("osprey")
    stamp = stamps.before_reading

    def unmounting(files):
        notes.rename(notes.with_name("away"))
        return stamp(files)

    monkeypatch.setattr(stamps, "before_reading", unmounting)

    assert (index.sync().removed, len(index)) == ([], 8)
    assert "notes is missing" in caplog.text


def test_force_removes_the_old_records_of_a_watched_file_that_never_rests(
    index, notes, monkeypatch
):
    """It holds for the first pass only, so that pass must not put them off."""
    (notes / "birds.csv").write_text(HEADER + FIRST)
    (notes / "f.txt").unlink()
    while_it_waits(monkeypatch, lambda: (notes / "birds.csv").write_text(HEADER + FIRST + "\n"))

    assert sorted(first_pass_of_a_watcher(index, force=True).removed) == ["f.txt", "r2"]


@pytest.mark.skipif(os.name != "posix", reason="makes a link")
def test_an_emptied_file_is_removed_though_format_2_stored_its_link_s_target(index, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (target := tmp_path / "target.txt").touch()
    (notes / "a.txt").symlink_to(target)
    (notes / "b.txt").write_text("note b")
    index.add([Document("a.txt", "osprey", source=str(target.resolve()))])

    assert index.add(read_corpus(notes, follow_links=True)).removed == ["a.txt"]


def test_ignored_files_stay_out_while_their_patterns_are_being_saved(index, notes, monkeypatch):
    (notes / "secret.txt").write_text("the safe's number")
    (patterns := notes / ".gitignore").write_text("")
    clock = SimpleNamespace(
        time=lambda: patterns.stat().st_mtime, sleep=lambda _: patterns.write_text("secret.txt")
    )
    monkeypatch.setattr(gitignore, "time", clock)

    assert index.sync().added == 0
    assert "secret.txt" not in index
