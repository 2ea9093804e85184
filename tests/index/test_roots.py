"""Remembered roots and their options, files that are not parsed again, and the ids of files."""

import json
import os
import shlex
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from sample_pdfs import lines, picture_of, typeset

from xlnet_retrieval import Index, InputError, read_corpus
from xlnet_retrieval.corpus import corpus as corpus_module
from xlnet_retrieval.corpus.formats import registry


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def held(index=None):
    if index is None:
        with Index.open("xlnet-index") as opened:
            return held(opened)
    return {hit.id: index.get(hit.id).text for hit in index.search(k=None)}


def roots(index):
    return [Path(root).relative_to(Path.cwd()).as_posix() for root in index.info()["roots"]]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files that are parsed, as they come."""
    names, read = [], corpus_module._read

    def recording(source, advance):
        names.append(source.path.name)
        return read(source, advance)

    monkeypatch.setattr(corpus_module, "_read", recording)
    return names


@pytest.fixture
def run(cli, tiny_encoder):
    """The `index` command on an index that is there, giving what it says."""
    Index.create("xlnet-index", tiny_encoder).close()
    return lambda *arguments, status=0: cli("index", *arguments, status=status).stderr


def test_only_a_file_whose_size_time_reader_or_options_changed_is_parsed(
    index, parsed, monkeypatch
):
    def parsed_by(**options):
        parsed.clear()
        corpus = read_corpus("n", **options)
        summary = index.add(corpus)
        assert summary.added + summary.replaced + summary.unchanged == len(index)
        assert corpus.read_bytes == corpus.total_bytes > 0
        return parsed

    write({"n/a.txt": "kites", "n/b.md": "owls", "n/c.csv": "id,text\nx,tide\ny,pump\nz, \n"})
    assert parsed_by() == ["a.txt", "b.md", "c.csv"]
    assert parsed_by() == []
    write({"n/a.txt": "terns"})
    assert parsed_by() == ["a.txt"]
    os.utime("n/b.md", (1e9, 1e9))
    assert parsed_by() == ["b.md"]
    write({"n/b.md": "more owls"})
    os.utime("n/b.md", (1e9, 1e9))
    assert parsed_by() == ["b.md"]
    monkeypatch.setitem(registry.FORMATS, "md", replace(registry.FORMATS["md"], version=99))
    assert parsed_by() == ["b.md"]
    index.delete("x")
    assert parsed_by() == ["c.csv"]
    assert len(parsed_by(encoding="cp1250")) == 3
    assert parsed_by() == []
    assert held(index) == {"a.txt": "terns", "b.md": "more owls", "y": "pump"}


def test_hidden_text_reaches_the_reader_and_is_remembered_for_its_root(run, monkeypatch):
    asked, read = {}, corpus_module._read

    def recording(source, advance):
        asked[source.id] = source.settings.hidden_text
        return read(source, advance)

    monkeypatch.setattr(corpus_module, "_read", recording)
    write({"all/a.txt": "kites", "shown/b.txt": "owls"})
    run("all", "--hidden-text")
    run("shown")
    write({"all/c.txt": "terns"})
    run()

    assert asked == {"a.txt": True, "b.txt": False, "c.txt": True}


def test_an_edit_within_the_tick_of_a_coarse_clock_is_not_missed(index):
    second = int(time.time()) + 1
    for text in ("kites", "terns"):
        write({"a.txt": text})
        os.utime("a.txt", (second, second))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: second + 0.5)
            index.add(read_corpus("a.txt"))

        assert held(index) == {"a.txt": text}


def test_files_that_were_committed_before_a_stop_are_not_parsed_again(index, parsed, monkeypatch):
    def stop(*_):
        if "c.txt" in index:
            raise KeyboardInterrupt

    monkeypatch.setattr("xlnet_retrieval.index.writer.BATCH_DOCUMENTS", 1)
    write({f"n/{name}.txt": name for name in "abcd"})
    with pytest.raises(KeyboardInterrupt):
        index.add(read_corpus("n"), progress=stop)
    parsed.clear()

    assert (index.sync().added, parsed) == (1, ["c.txt", "d.txt"])


def test_no_arguments_reads_every_root_with_its_options_from_any_folder(run, monkeypatch):
    czech = "žluť".encode("cp1250")
    write({"n/a.txt": czech, "n/drafts/x.txt": "x", "n/sub/y.txt": "y", "n/tool.py": "pass"})
    write({"t.csv": "key,body,text\n1,tide,no\n"})
    run("n", "--encoding", "cp1250", "--exclude", "drafts", "--exclude", "n/sub", "--prefix", "p/")
    run("n", "--include", "*.py")
    run("t.csv", "--id-field", "key", "--text-field", "body", "--prefix", "t:")
    write({"n/b.txt": czech + b"!", "n/drafts/z.txt": "z", "n/sub/w.txt": "w", "n/new.py": "x = 1"})
    write({"t.csv": "key,body,text\n1,tide,no\n2,pump,no\n"})
    folder = Path("xlnet-index").resolve()

    with monkeypatch.context() as patch:
        patch.chdir("n/drafts")
        assert "3 added, 0 changed, 3 unchanged" in run("--index", folder)

    assert held() == {
        **{"p/a.txt": "žluť", "p/b.txt": "žluť!", "p/tool.py": "pass", "p/new.py": "x = 1"},
        **{"t:1": "tide", "t:2": "pump"},
    }
    with Index.open(folder) as index:
        assert (roots(index), index.get("p/a.txt").metadata["path"]) == (["n", "t.csv"], "p/a.txt")


def test_a_file_keeps_its_options_whichever_root_is_named_until_they_are_forgotten(run):
    write({"n/sub/a.txt": b"caf\xe8", "n/b.txt": "tide"})
    run("n/sub", "--encoding", "cp1250")
    for number, named in enumerate(["n/sub", "n", "n/sub/a.txt"]):
        write({"n/sub/a.txt": b"caf\xe8 %d" % number})

        assert "as before, with encoding 'cp1250'" in run(named)
        assert held()["a.txt"] == f"cafč {number}"
    assert "is not a root" in run("n/sub", "n/b.txt", "--forget", status=1)
    run("n/sub", "--forget")
    run("--encoding", "latin-1")
    assert held()["a.txt"] == "cafè 2"


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs the tesseract program")
def test_a_plain_command_keeps_the_pages_that_ocr_read(run):
    scan = picture_of(lines("The deed names the harbour master.", size=20))
    write({"scans/mixed.pdf": typeset(lines("Cover note: the signed deed follows."), scan)})
    run("scans")
    assert "harbour" not in held()["mixed.pdf"]
    run("scans", "--ocr")
    assert "harbour" in held()["mixed.pdf"]
    os.utime("scans/mixed.pdf", (1e9, 1e9))

    assert "0 changed, 1 unchanged" in run("scans")


def test_what_fails_or_is_narrowed_is_not_remembered(run):
    write({"t.csv": "id,text\n1,tide\n2,pump\n", "r.run": "q Q0 1 1 1.0 x\n"})

    run("t.csv", "--text-field", "typo", status=1)
    run("t.csv", "--only", "r.run")

    assert "remembers no files" in run(status=1)
    assert "1 added" in run("t.csv")


def test_a_file_that_is_indexed_keeps_its_id(run):
    write({"n/team/wifi.md": "old key", "n/team/t.csv": "text\ntide\n", "n/a.txt": "kites"})
    run("n")
    write({"n/team/wifi.md": "new key!", "n/team/t.csv": "text\npump!\n"})

    assert "0 added, 1 changed" in run("n/team/wifi.md")
    assert "0 added, 1 changed, 1 unchanged" in run("n/team")
    assert held() == {"team/wifi.md": "new key!", "team/t.csv#1": "pump!", "a.txt": "kites"}
    with Index.open("xlnet-index") as index:
        assert index.get("team/wifi.md").metadata["path"] == "team/wifi.md"
        assert roots(index) == ["n"]


def test_a_file_that_an_older_index_holds_twice_is_left_once(index):
    write({"n/team/wifi.md": "old key"})
    index.add([*read_corpus("n"), *read_corpus("n/team")])
    write({"n/team/wifi.md": "new key!"})

    assert index.add(read_corpus("n")).removed == ["wifi.md"]
    assert held(index) == {"team/wifi.md": "new key!"}


def test_a_new_prefix_gives_new_ids_with_no_encoding(index, encoded):
    write({"n/paper.txt": "kites"})
    for prefix in ("", "p", "q/"):
        index.add(read_corpus("n", prefix=prefix))

        assert held(index) == {f"{prefix}paper.txt": "kites"}
    assert encoded == ["paper.txt"]


@pytest.mark.parametrize("commands", [[["a", "b", "c/b"]], [["a"], ["b"], ["c/b"]]])
def test_a_later_file_of_one_name_gains_its_root_s(run, commands):
    for root in ("a", "b", "c/b"):
        write({f"{root}/README.md": f"of {root}", f"{root}/t.csv": f"text\nrow of {root}\n"})

    said = "".join(run(*command) for command in commands)

    assert "Added 'b/README.md'" in said and "Added 'c/b/t.csv'" in said
    expected = {"README.md": "of a", "b/README.md": "of b", "c/b/README.md": "of c/b"}
    expected |= {"t.csv#1": "row of a", "b/t.csv#1": "row of b", "c/b/t.csv#1": "row of c/b"}
    assert held() == expected
    write({"b/README.md": "edited"})
    assert "0 added, 1 changed, 5 unchanged, 0 skipped." in run("c/b", "b", "a", "--prune")
    assert held() == expected | {"b/README.md": "edited"}


def test_named_files_and_equal_texts_stay_apart_but_a_copied_folder_takes_over(index):
    write({"a/LICENSE.txt": "the same", "b/LICENSE.txt": "the same"})

    summary = index.add(read_corpus(["a/LICENSE.txt", "b/LICENSE.txt"]))

    assert (summary.added, summary.renamed, summary.repeated) == (2, ["b/LICENSE.txt"], [])
    assert index.add(read_corpus(shutil.copytree("a", "copy"))).unchanged == 1
    assert Path(index.get("LICENSE.txt").source).parent.name == "copy"


def test_a_record_in_two_files_stays_with_the_first(index):
    record = json.dumps({"id": "x", "text": "tide"})
    write({"n/2.jsonl": record})
    index.add(read_corpus("n"))
    write({"n/1.jsonl": record})

    for _ in range(2):
        assert index.sync().repeated == ["x"]
        assert index.get("x").source.endswith("2.jsonl")


def test_add_names_what_has_gone_and_sync_removes_it(index):
    write({f"n/{name}.txt": name for name in "abcde"} | {"n/t.csv": "id,text\nx,1\ny,2\n"})
    index.add(read_corpus("n"))
    Path("n/a.txt").rename("n/moved.txt")
    Path("n/b.txt").unlink()
    write({"n/t.csv": "id,text\nx,1\n"})

    for summary in (index.add(read_corpus("n")), index.sync(prune=False)):
        assert (summary.gone, summary.removed) == (["a.txt", "b.txt", "y"], [])
    assert index.sync().removed == ["a.txt", "b.txt", "y"]
    assert index.add(read_corpus("n")).gone == []


def test_a_missing_root_stops_pruning_but_not_the_other_roots(index, caplog):
    write({"usb/a.txt": "kites", "n/b.txt": "owls", "one.txt": "tide", "two.txt": "pump"})
    index.add(read_corpus(["usb", "n", "one.txt", "two.txt"]))
    Path("one.txt").unlink()
    assert index.sync(prune=True).removed == ["one.txt"]  # a file may go while its folder stays
    shutil.rmtree("usb")
    write({"n/c.txt": "terns"})

    summary = index.sync()

    assert (summary.added, summary.gone, "usb is missing" in caplog.text) == (1, [], True)
    with pytest.raises(InputError, match=r"usb is missing.*--force"):
        index.sync(prune=True)
    assert index.sync(prune=True, force=True).removed == ["a.txt"]
    assert roots(index) == ["n", "two.txt"]


def test_the_advice_for_one_missing_root_spares_another(run):
    write({"old notes/a.txt": "kites", "drive/b.txt": "owls"})
    run("old notes", "drive")
    shutil.rmtree("old notes")
    shutil.rmtree("drive")
    advice = next(line for line in run().splitlines() if "old notes" in line)
    run(*shlex.split(advice.partition("xlnet-retrieve index")[2]))
    assert held() == {"b.txt": "owls"}


def test_the_advice_for_a_missing_root_spares_the_default_index(run, tiny_encoder):
    write({"drive/b.txt": "owls"})
    Index.create("my index", tiny_encoder).close()
    for folder in ("xlnet-index", "my index"):
        run("drive", "--index", folder)
    shutil.rmtree("drive")

    advice = run("--index", "my index").partition("xlnet-retrieve index")[2].splitlines()[0]

    assert "1 removed" in run(*shlex.split(advice))
    assert held() == {"b.txt": "owls"}


def test_a_root_that_cannot_be_looked_at_does_not_stop_the_others(index, caplog):
    write({"drive/a.txt": "kites", "n/b.txt": "owls"})
    index.add(read_corpus(["drive", "n"]))
    shutil.rmtree("drive")
    Path("drive").symlink_to("drive")  # fails as a dead mount does, with no "not found"
    write({"n/b.txt": "terns"})
    index.sync()
    assert held(index) == {"a.txt": "kites", "b.txt": "terns"}
    assert "drive is unreadable" in caplog.text


def test_a_corpus_that_is_kept_gives_its_files_as_they_are_now(index, parsed):
    write({"n/a.txt": "kites", "n/b.txt": "owls", "n/c.txt": "terns"})
    corpus = read_corpus("n", on_skip=lambda error: None)
    index.add(corpus)
    write({"n/a.txt": "ospreys"})
    Path("n/b.txt").unlink()
    parsed.clear()
    index.add(corpus, prune=True)
    assert held(index) == {"a.txt": "ospreys", "c.txt": "terns"}
    assert "c.txt" not in parsed


def test_a_moved_folder_s_old_name_is_forgotten(index):
    write({"old/a.txt": "kites"})
    index.add(read_corpus("old"))

    index.add(read_corpus(Path("old").rename("new")))

    assert roots(index) == ["new"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_links_and_names_that_are_not_text_are_found_again(index):
    folder = os.fsdecode(b"\xe9t\xe9")
    write({f"{folder}/a.txt": "kites", "far/b.txt": b"caf\xe8", "far/real.txt": "tide"})
    Path(folder, "out.txt").symlink_to("../far/b.txt")
    Path("link.txt").symlink_to("far/real.txt")
    index.add(read_corpus([folder, "link.txt"], encoding="cp1250", follow_links=True))
    write({f"{folder}/a.txt": "terns!", "far/b.txt": b"caf\xe8!", "far/real.txt": "pump!"})

    assert index.add(read_corpus(folder)).replaced == 2
    assert index.sync().replaced == 1
    assert held(index) == {"a.txt": "terns!", "out.txt": "cafč!", "link.txt": "pump!"}


def test_the_first_file_of_a_new_index_is_parsed_once(cli, tiny_folder, parsed):
    write({"n/a.txt": "kites", "n/b.txt": "owls"})

    assert "2 added" in cli("index", "n", "--model", tiny_folder).stderr
    assert parsed == ["a.txt", "b.txt"]


@pytest.mark.parametrize(
    "arguments",
    [["--include", "*.md"], ["--forget"], ["-", "--watch"], ["n", "--watch", "--strict"]],
)
def test_wrong_usage_exits_with_2(run, arguments):
    assert "Usage:" in run(*arguments, status=2)


def test_an_option_that_a_stored_file_cannot_be_read_with_is_not_remembered(run):
    write({"n/rows.csv": "id,body\n1,kittiwake\n", "n/note.txt": "osprey"})
    run("n", "--text-field", "body")

    assert "not remembered" in run("--text-field", "nosuch")
    write({"n/rows.csv": "id,body\n1,little tern\n"})
    run()

    assert sorted(held().values()) == ["little tern", "osprey"]
