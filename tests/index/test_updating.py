"""Following a folder as it changes."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, InputError, read_corpus
from xlnet_retrieval.index import writer


def write(folder, **texts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    return folder


def write_records(path, *pairs):
    path.write_text("".join(json.dumps({"id": id, "text": text}) + "\n" for id, text in pairs))


def held(index):
    return {hit.id: index.get(hit.id).text for hit in index.search(k=None)}


def corpus(*paths):
    return read_corpus(paths, on_skip=lambda _: None, missing_ok=True)


@pytest.fixture
def papers(index, tmp_path):
    papers = write(tmp_path / "papers", a="kites", b="ferries", c="bread", d="granite")
    index.add(corpus(papers))
    return papers


def test_only_what_is_new_or_changed_is_encoded(index, papers, encoded):
    write(papers, a="kites", b="barges", e="owls")
    (papers / "c.txt").rename(papers / "moved.txt")

    summary = index.add(corpus(papers))

    assert encoded == ["b.txt", "e.txt"]
    assert (summary.added, summary.replaced, summary.unchanged, summary.removed) == (2, 1, 2, [])


@pytest.mark.parametrize("batch", [1, 100])
def test_a_corpus_that_repeats_an_id_is_unchanged_the_second_time(
    index, tmp_path, encoded, monkeypatch, batch
):
    monkeypatch.setattr(writer, "BATCH_DOCUMENTS", batch)
    path = tmp_path / "log.jsonl"
    write_records(path, ("x", "draft"), ("y", "other"), ("x", "final"))
    assert index.add(corpus(path)).added == 2
    encoded.clear()
    os.utime(path, (1e9, 1e9))  # or it would not be read at all

    summary = index.add(corpus(path))

    assert (encoded, summary.replaced, summary.unchanged, summary.repeated) == ([], 0, 2, ["x"])
    write_records(path, ("x", "draft"))
    assert index.add(corpus(path)).replaced == 1
    assert index.get("x").text == "draft"


def test_pruning_stays_below_its_roots(index, papers, tmp_path):
    neighbour = write(tmp_path / "papers-old", z="zebras")
    index.add([*corpus(neighbour), Document("python", "no source")])
    shutil.rmtree(neighbour)
    (papers / "a.txt").unlink()

    assert index.add(corpus(papers), prune=True).removed == ["a.txt"]
    assert list(held(index)) == ["b.txt", "c.txt", "d.txt", "python", "z.txt"]


def test_a_file_that_is_only_unreadable_or_not_asked_for_is_never_pruned(index, papers):
    write(papers / "sub", e="owls")
    index.add(corpus(papers))
    (papers / "a.txt").write_bytes(bytes(range(256)) * 9)
    before = held(index)

    index.add(read_corpus(papers, on_skip=lambda _: None, include="[ab].txt"), prune=True)
    index.add(corpus(papers / "sub"), prune=True)

    assert held(index) == before


def test_records_are_pruned_only_from_a_file_that_was_read_whole(index, tmp_path):
    path = tmp_path / "c.jsonl"
    write_records(path, ("a", "kites"), ("b", "ferries"), ("c", "bread"))
    index.add(corpus(path))
    write_records(path, ("a", "kites"), ("b", "ferries"))
    whole = path.read_text()

    path.write_text(whole + '{"id": "c", "te')
    assert index.add(corpus(path), prune=True).removed == []
    path.write_text(whole)
    assert index.add(corpus(path), prune=True).removed == ["c"]


@pytest.mark.parametrize("left", ["", "id,text\n"])
def test_a_file_that_has_lost_its_last_record_is_pruned_too(index, tmp_path, left):
    (path := tmp_path / "c.csv").write_text("id,text\na,kites\n")
    index.add(corpus(path))
    path.write_text(left)

    with pytest.raises(InputError, match="--force"):
        index.add(corpus(path), prune=True)
    assert index.add(corpus(path), prune=True, force=True).removed == ["a"]


@pytest.mark.parametrize(
    ("gone", "cause", "left"), [("abc", "3 of 4", 1), ("abcd", "empty", 0), ("", "missing", 0)]
)
def test_a_doubtful_prune_needs_force(index, papers, gone, cause, left):
    for name in gone:
        (papers / f"{name}.txt").unlink()
    if not gone:
        shutil.rmtree(papers)

    with pytest.raises(InputError, match=f"{cause}.*--force"):
        index.add(corpus(papers), prune=True)
    assert len(index) == 4
    index.add(corpus(papers), prune=True, force=True)
    assert len(index) == left


def test_an_unreadable_root_is_not_pruned(index, papers):
    source = corpus(papers)
    source.roots = [replace(root, problem="unreadable") for root in source.roots]

    with pytest.raises(InputError, match="unreadable"):
        index.add(source, prune=True)


def test_half_may_go_and_moved_files_do_not_count(index, papers, encoded):
    (papers / "sorted").mkdir()
    for name in "ab":
        (papers / f"{name}.txt").unlink()
    for name in "cd":
        (papers / f"{name}.txt").rename(papers / "sorted" / f"{name}.txt")

    index.add(corpus(papers), prune=True)

    assert (list(held(index)), encoded) == (["sorted/c.txt", "sorted/d.txt"], [])


def test_a_record_that_changed_files_and_text_survives_a_prune(index, tmp_path):
    folder = write(tmp_path / "records")
    write_records(folder / "2.jsonl", ("x", "old"), ("y", "stays"))
    index.add(corpus(folder))
    write_records(folder / "1.jsonl", ("x", "new"), ("y", "rival"))
    write_records(folder / "2.jsonl", ("y", "stays"))

    summary = index.add(corpus(folder), prune=True)

    assert held(index) == {"x": "new", "y": "stays"}
    assert (len(summary.clashes), summary.removed) == (1, [])


@pytest.mark.parametrize("stopped", [False, True])
def test_a_folder_may_be_moved_and_edited_at_once(index, papers, tmp_path, stopped):
    moved = write(papers.rename(tmp_path / "elsewhere"), a="ospreys")
    if stopped:
        with pytest.raises(InputError):
            index.add([*corpus(moved), None])

    summary = index.add(corpus(moved))

    assert (summary.replaced, summary.unchanged, summary.clashes) == (1, 3, [])
    assert index.get("a.txt").text == "ospreys"


def test_an_absent_file_keeps_its_id_against_a_stranger(index, papers, tmp_path):
    shutil.rmtree(papers)

    summary = index.add(corpus(write(tmp_path / "other", a="ospreys")), prune=True)

    assert len(summary.clashes) == 1
    assert index.get("a.txt").text == "kites"


def test_documents_derived_from_a_corpus_name_it_to_prune(index, papers):
    (papers / "a.txt").unlink()
    source = corpus(papers)
    with pytest.raises(ConfigError, match="read_corpus"):
        index.add(list(source), prune=True)

    titled = (replace(document, title="T") for document in source)

    assert index.add(titled, prune=source).removed == ["a.txt"]


def test_a_file_that_was_emptied_is_reported_as_removed(index, papers):
    summary = index.add(corpus(write(papers, a=" ")))

    assert summary.empty == summary.removed == ["a.txt"]


@pytest.mark.parametrize("bad", [Document("a.txt", "x", source="/other"), Document("a.txt", " ")])
def test_strict_stops_at_a_clash_or_an_empty_document(index, papers, bad):
    with pytest.raises(InputError, match=r"'a\.txt'"):
        index.add([Document("before", "x"), bad, Document("after", "x")], strict=True)

    assert ("before" in index, "after" in index, index.get("a.txt").text) == (True, False, "kites")


def test_space_is_given_back_after_deletes(index, folder):
    def size(pattern):
        return sum(path.stat().st_size for path in folder.glob(pattern) if path.is_file())

    def sizes():
        return [size("index.sqlite*"), size("lexical/**/*")]

    index.check(repair=True)  # empties the log
    empty = sizes()
    index.add(Document(str(n), PROSE[40 * n :][:400]) for n in range(400))
    index.check(repair=True)
    full = sizes()

    index.delete(str(n) for n in range(400) if n % 4)

    for least, most, now in zip(empty, full, sizes(), strict=True):
        assert now - least < 0.5 * (most - least)
    assert index.check() == []


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("whole", [0, 1])
def test_emptied_files_do_not_wipe_an_index_unless_forced(index, tmp_path, prune, whole):
    texts = {f"n{n}": f"note {n}" for n in range(12)}
    index.add(corpus(notes := write(tmp_path / "notes", **texts)))
    before = held(index)
    write(notes, **dict.fromkeys(list(texts)[whole:], ""))

    with pytest.raises(InputError, match=f"{12 - whole} of 12 .* empty.*--force"):
        index.add(corpus(notes), prune=prune)
    assert held(index) == before

    assert len(index.add(corpus(notes), prune=prune, force=True).removed) == 12 - whole
    assert len(index) == whole


def test_the_command_guards_emptied_files_too(cli, tiny_folder, tmp_path):
    notes = write(tmp_path / "notes", a="tide", b="pump", c="reef")
    cli("index", notes, "--model", tiny_folder)
    write(notes, a="", b="", c="")

    for more in ([], ["--prune"]):
        assert "--force" in cli("index", notes, *more, status=1).stderr
    assert "3 removed" in cli("index", notes, "--force").stderr


def test_a_program_may_empty_its_own_documents(index):
    index.add([Document(name, "tide") for name in "abc"])

    assert index.add([Document(name, "") for name in "abc"]).removed == list("abc")


def test_a_huge_line_of_data_costs_only_its_own_file(index, tmp_path, encoded):
    files = write(tmp_path / "files", a="tide", b="x" * 1_100_000, c="pump")

    (message,) = index.add(corpus(files)).clashes

    assert "b.txt" in message and "no space" in message
    assert encoded == ["a.txt", "c.txt"]
