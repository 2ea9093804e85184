"""An index follows its folders, with or without shards, and keeps its secrets."""

import json
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from xlnet_retrieval import Document, Index, read_corpus
from xlnet_retrieval.corpus import discovery
from xlnet_retrieval.index.scan import removal
from xlnet_retrieval.storage.view import Views

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
NOTES = {f"docs/{name}.txt": f"note {name}" for name in "abcdef"}
NAMES = {f"{name}.txt" for name in "abcdef"}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def records(*ids):
    return "".join(json.dumps({"id": id, "text": f"record {id}"}) + "\n" for id in ids)


def held():
    with Index.open("xlnet-index") as index:
        return {document.id for document in index}


def traces(word):
    files = (path for path in Path("xlnet-index").rglob("*") if path.is_file())
    return [str(path) for path in files if word.encode() in path.read_bytes()]


@pytest.fixture(params=[None, 2], ids=["plain", "sharded"])
def run(request, cli, tiny_encoder):
    """The `index` command on an empty index, giving what it says. `docs` has six notes."""
    Index.create("xlnet-index", tiny_encoder, shards=request.param).close()
    write(NOTES)

    def command(*arguments, status=0):
        return cli("index", *arguments, "--words-only", status=status).stderr

    return command


plain_only = pytest.mark.parametrize("run", [None], indirect=True)


def follow_advice(run, said):
    advice = said.partition("xlnet-retrieve index")[2].splitlines()[0]
    return run(*shlex.split(advice))


def test_what_is_deleted_renamed_or_excluded_leaves_and_stays_out(run, cli):
    write({"docs/hr/pay.txt": "zqpay", "docs/rows.jsonl": records("r1", "r2")})
    run("docs")
    Path("docs/a.txt").unlink()
    Path("docs/b.txt").rename("docs/moved.txt")
    write({"docs/rows.jsonl": records("r1")})
    expected = NAMES - {"a.txt", "b.txt"} | {"moved.txt", "r1"}

    assert "4 removed" in run("docs", "--exclude", "hr")

    assert (held(), traces("zqpay")) == (expected, [])
    for arguments in (["docs"], [], ["docs", "--exclude", "*.log"], ["docs", "--include", "*.txt"]):
        run(*arguments)
        assert held() == expected
    assert "docs --exclude hr --exclude '*.log'" in cli("info").stdout
    run("docs", "--forget")
    run("docs")
    assert held() == expected | {"hr/pay.txt"}


@plain_only
def test_an_exclusion_holds_under_any_root_until_something_inside_it_is_named(run):
    write(
        {"docs/team/hr/pay.txt": "pay", "docs/team/hr/rules.txt": "rules", "docs/team/x.txt": "x"}
    )
    run("docs")
    run("docs/team", "--exclude", "hr")
    for arguments in (["docs"], ["."], []):
        run(*arguments)
        assert held() == NAMES | {"team/x.txt"}

    run("docs/team/hr/rules.txt")
    run()
    assert held() == NAMES | {"team/x.txt", "rules.txt"}

    run("docs", "--exclude", "rules.*")
    run()
    assert held() == NAMES | {"team/x.txt"}


def test_a_deleted_document_stays_out_until_its_file_is_named(run, cli):
    write({"docs/hr/pay.txt": "pay", "docs/rows.jsonl": records("r1", "r2")})
    write({"docs/t.csv": "text\nfirst\nsecret\n"})
    run("docs")
    cli("delete", "hr/pay.txt", "r2", "t.csv#2")
    write({"docs/hr/pay.txt": "more pay", "docs/rows.jsonl": records("r2", "r1", "r3")})
    write({"docs/t.csv": "text\nnew\nfirst\nsecret\n"})  # the deleted row moves down
    rest = NAMES | {"r1", "r3", "t.csv#1", "t.csv#2"}

    for arguments in (["docs"], [], ["docs/hr"]):
        assert "that you deleted" in run(*arguments)
        assert held() == rest
    run("docs/hr/pay.txt", "docs/rows.jsonl", "docs/t.csv")

    assert "deleted" not in run()
    assert held() == rest | {"hr/pay.txt", "r2", "t.csv#3"}


@plain_only
def test_a_program_that_adds_a_deleted_document_again_keeps_it(run):
    with Index.open("xlnet-index") as index:
        index.add(read_corpus("docs"), words_only=True)
        document = index.get("a.txt")
        index.delete("a.txt")
        index.add([document], words_only=True)

        assert index.sync(words_only=True).removed == []


@pytest.mark.parametrize("problem", ["missing", "empty"])
@plain_only
def test_a_root_that_may_be_unmounted_keeps_its_documents_until_forced(run, problem):
    write({"usb/x.txt": "x"})
    run("docs", "usb")
    shutil.rmtree("usb")
    if problem == "empty":
        Path("usb").mkdir()

    assert f"usb is {problem}" in run("usb", status=1)
    assert f"usb is {problem}" in run("docs", "usb")
    said = run()
    assert f"usb is {problem}" in said
    assert held() == NAMES | {"x.txt"}
    follow_advice(run, said)
    assert held() == NAMES
    assert "usbb" in run("docs", "usbb", status=1)


def test_over_half_of_one_root_stays_though_it_is_little_of_the_index(run):
    write({f"few/{name}.txt": name for name in "xyz"})
    run("docs", "few")
    for name in ("few/x.txt", "few/y.txt", "docs/a.txt"):
        Path(name).unlink()

    said = run()

    assert "2 of 3 documents" in said
    assert held() == NAMES - {"a.txt"} | {"x.txt", "y.txt", "z.txt"}
    follow_advice(run, said)
    assert held() == NAMES - {"a.txt"} | {"z.txt"}


@pytest.fixture
def mount(monkeypatch):
    """Put `docs/usb` on a drive of its own for as long as it holds a file."""
    enter, is_mount = discovery._enter, os.path.ismount

    def is_mounted():
        return any(Path("docs/usb").glob("*"))

    def entering(folder, device, pending):
        enter(folder, device, pending)
        for at, entry in enumerate(list(pending)):
            if entry.relative == "usb" and is_mounted():
                pending[at] = entry._replace(device=device + 1)

    monkeypatch.setattr(discovery, "_enter", entering)
    monkeypatch.setattr(
        os.path, "ismount", lambda p: is_mounted() if p.endswith("usb") else is_mount(p)
    )


@pytest.mark.parametrize("leaves_its_folder", [False, True])
@plain_only
def test_a_mounted_subfolder_that_has_gone_keeps_its_documents(run, mount, leaves_its_folder):
    write({"docs/usb/x.txt": "x", "docs/usb/y.txt": "y", "docs/sub/z.txt": "z"})
    run("docs")
    Path("docs/usb/y.txt").unlink()
    assert "1 removed" in run()
    for folder in ("docs/usb", "docs/sub"):
        shutil.rmtree(folder)
    if leaves_its_folder:
        Path("docs/usb").mkdir()

    for _ in range(2):
        said = run()
        assert "usb is not mounted" in said
        assert held() == NAMES | {"usb/x.txt"}
    follow_advice(run, said)
    assert held() == NAMES


def test_no_prune_is_remembered_for_its_root_until_that_is_named_with_prune(run, cli):
    write({"docs/inbox/x.txt": "x", "docs/inbox/y.txt": "y", "docs/inbox/z.txt": "z"})
    run("docs")
    run("docs/inbox", "--no-prune")
    Path("docs/inbox/x.txt").unlink()
    Path("docs/a.txt").unlink()
    write({"docs/inbox/y.txt": ""})
    kept = NAMES - {"a.txt"} | {"inbox/x.txt", "inbox/y.txt", "inbox/z.txt"}

    for arguments in (["docs"], ["docs/inbox"], ["--prune", "--force"]):
        run(*arguments)
        assert held() == kept
    assert "inbox --no-prune" in cli("info").stdout
    run("docs/inbox", "--prune", "--force")
    assert held() == kept - {"inbox/x.txt", "inbox/y.txt"}
    assert "--no-prune" not in cli("info").stdout


def test_every_row_of_tables_that_count_their_ids_alike_is_kept(run):
    def table(month, *numbers):
        write({f"docs/{month}.csv": "id,text\n" + "".join(f"{n},{month} {n}\n" for n in numbers)})

    table("feb", 1, 2)
    table("jan", 1, 2, 3)
    assert "0 skipped" in run("docs")
    assert held() == NAMES | {"1", "2", "jan.csv#1", "jan.csv#2", "3"}

    table("apr", 1)  # which is read before the file that has the id
    table("feb", 1, 2, 3)
    table("jan", 2, 3, 4)

    assert "0 skipped, 1 removed" in run()
    assert held() == NAMES | {"1", "2", "feb.csv#3", "apr.csv#1", "jan.csv#2", "3", "4"}
    assert "0 added, 0 changed, 13 unchanged, 0 skipped." in run()


@plain_only
def test_a_record_that_goes_beside_a_bad_line_is_named_as_kept(run):
    write({"docs/rows.jsonl": records("r1", "r2")})
    run("docs")
    write({"docs/rows.jsonl": records("r1") + "{oops\n"})

    for _ in range(2):
        assert "Kept 1 document ('r2'), since" in run()
    write({"docs/rows.jsonl": records("r1")})
    assert "Removed 'r2'" in run()


@posix_only
@plain_only
def test_links_out_of_the_roots_and_ignored_files_are_left_out_unless_asked_for(run):
    write({"key.txt": "zqkey", "far/x.txt": "x", "docs/secrets/s.txt": "s"})
    write({"docs/.gitignore": "secrets/\n"})
    Path("docs/readme.txt").symlink_to("../key.txt")
    Path("docs/far").symlink_to("../far")
    Path("docs/same.txt").symlink_to("a.txt")
    Path("docs/short.txt").symlink_to("secrets/s.txt")

    said = run("docs")

    assert "2 links that lead out of the roots" in said and "add --follow-links" in said
    assert "2 files and folders that git ignores" in said and "add --no-ignore" in said
    assert held() == NAMES
    run("docs", "--follow-links", "--no-ignore")
    assert "Left out" not in run("docs") + run()
    assert held() == NAMES | {"readme.txt", "far/x.txt", "secrets/s.txt"}
    Path("docs/readme.txt").unlink()
    Path("far").rename("unmounted")
    assert "far is a link to nothing" in run()
    assert (held(), traces("zqkey")) == (NAMES | {"far/x.txt", "secrets/s.txt"}, [])


@plain_only
def test_a_file_leaves_when_git_comes_to_ignore_it_unless_it_was_named(run):
    run("docs")
    write({"docs/.gitignore": "a.txt\nb.txt\n"})
    run("docs/b.txt")

    assert "Removed 'a.txt'" in run()
    run("docs")
    assert held() == NAMES - {"a.txt"}


@posix_only
@plain_only
def test_a_file_that_gives_way_to_a_link_or_a_folder_leaves(run):
    run("docs")
    for name in "ab":
        Path(f"docs/{name}.txt").unlink()
    Path("docs/a.txt").symlink_to("c.txt")
    Path("docs/b.txt").mkdir()

    run()

    assert held() == NAMES - {"a.txt", "b.txt"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("seed", range(30))
def test_the_files_that_are_left_out_are_those_that_git_ignores(tmp_path, seed):
    rng, folders = random.Random(seed), ["", "a/", "b/", "a/b/", "a/build/", "b/a/", "build/"]
    patterns = [
        "*.md",
        "!x.md",
        "/y.txt",
        "build/",
        "b",
        "a/*.txt",
        "**/b/x.*",
        "!b",
        "!y.*",
        "# c",
    ]
    patterns += ["/a/b/", "x.txt  ", "[xy].txt", "a/**", "!/a/", "!*.txt"]
    names = [folder + name for folder in folders for name in ("x.md", "x.txt", "y.txt")]
    write({tmp_path / name: "text" for name in names})
    write({tmp_path / f / ".gitignore": "\n".join(rng.sample(patterns, 3)) for f in folders[:3]})
    git = ["git", "-C", tmp_path, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    listing = [*git, "ls-files", "--others", "--exclude-standard"]
    kept = set(subprocess.run(listing, capture_output=True, text=True).stdout.split()) & set(names)

    assert {document.id for document in read_corpus(tmp_path)} == kept
    if below := {name.removeprefix("a/") for name in kept if name.startswith("a/")}:
        assert {document.id for document in read_corpus(tmp_path / "a")} == below


@posix_only
def test_a_new_index_is_its_owner_s_alone_whatever_the_umask(cli, tiny_folder):
    write(NOTES)
    Path("plain").mkdir(mode=0o777)
    before = os.umask(0)
    try:
        cli("index", "docs", "--model", tiny_folder, "--index", "plain")
        cli("index", "docs", "--model", tiny_folder, "--index", "sharded", "--shards", 2)
    finally:
        os.umask(before)

    paths = [path for name in ("plain", "sharded") for path in (Path(name), *Path(name).rglob("*"))]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("words_only", [False, True])
def test_deleted_text_leaves_no_trace_though_a_reader_has_the_index_open(run, words_only):
    secret = Document("s", "filler zqtext " * 600, "zqtitle", {"zqfield": "zqvalue"})
    others = [Document(str(n), f"filler {n} " * 300) for n in range(12)]
    with Index.open("xlnet-index") as index, Index.open("xlnet-index") as reader:
        index.add([*others[:6], Document("s", "zqearlier")])
        index.add([secret, *others[6:]], words_only=words_only)
        assert reader.search("zqtext", mode="bm25") and traces("zqtext")

        index.delete("s")

        for word in ("zqtext", "zqtitle", "zqfield", "zqvalue", "zqearlier"):
            assert traces(word) == []
        assert reader.search("zqtext", mode="bm25") == []


@plain_only
def test_what_an_edit_takes_out_leaves_no_trace_after_a_repair(run, cli):
    write({"docs/a.txt": "the password is zqsecret"})
    cli("index", "docs")
    write({"docs/a.txt": "the password is gone"})
    run()
    assert traces("zqsecret")

    cli("check", "--repair")

    assert traces("zqsecret") == []


def test_a_large_index_is_rewritten_for_an_exclusion_but_not_for_a_file_that_has_gone(
    run, cli, monkeypatch
):
    write({f"docs/more/{n}.txt": f"note {n}" for n in range(60)})
    write({f"docs/{word}.txt": f"note zq{word}" for word in ("first", "second", "third")})
    run("docs")
    Path("docs/first.txt").unlink()
    run()
    assert traces("zqfirst") == []  # the index is small

    monkeypatch.setattr(removal, "ALWAYS_ERASED_PASSAGES", 50)
    Path("docs/second.txt").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(Views, "rebuild", lambda *_, **__: pytest.fail("it was rewritten"))
        assert "1 removed" in run()
    run("docs", "--exclude", "third.txt")
    assert traces("zqthird") == []
    cli("check", "--repair")
    assert traces("zqsecond") == []
