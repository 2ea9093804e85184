import os
import subprocess
import sys
import unicodedata

import pytest

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.errors import ConfigError, InputError

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'{{"id": "from {name}", "text": "words"}}')


def ids(*arguments, **options):
    return [document.id for document in read_corpus(*arguments, **options)]


def test_files_come_sorted_and_once(tmp_path):
    make(tmp_path, "z.txt", "b/c.md", "b/a.txt", "a.txt")
    again = [tmp_path / "b", tmp_path / "b" / ".." / "z.txt", str(tmp_path)]
    assert ids([tmp_path, *again]) == ["a.txt", "b/a.txt", "b/c.md", "z.txt"]


def test_files_of_one_name_in_two_roots_differ_by_source(tmp_path):
    make(tmp_path, "a/notes.txt", "b/notes.txt")
    first, second = read_corpus([tmp_path / "a", tmp_path / "b"])
    assert first.id == second.id == "notes.txt"
    assert first.source != second.source


def test_empty_files_are_yielded_between_good_ones(tmp_path):
    texts = {"a.txt": "first", "b.txt": "", "c.txt": "  \n", "d.txt": "last"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    assert {d.id: d.text for d in read_corpus(tmp_path)} == texts


@pytest.mark.parametrize("missing", ["nowhere", ""])
def test_a_missing_path_fails_before_anything_is_read(tmp_path, missing):
    with pytest.raises(InputError, match=f"{missing}'*: no such file"):
        read_corpus([tmp_path, missing], on_skip=print)


def test_hidden_paths_and_indexes_are_passed_over(tmp_path):
    root = tmp_path / ".root"
    make(root, "a.txt", ".b.txt", ".git/c.txt", "mine/d.txt", "lexical/kept.txt")
    make(root, "Thumbs.db", "lexical/desktop.ini", "$RECYCLE.BIN/deleted.txt")
    make(root, "old/index.sqlite", "old/lexical/e.txt", "old/model/vocab.txt")

    found = ids(root, exclude=[root / "mine", root / "not yet"], on_skip=pytest.fail)

    assert found == ["a.txt", "lexical/kept.txt"]
    assert ids(root / ".b.txt") == [".b.txt"]


def test_a_beir_folder_means_only_its_corpus(tmp_path):
    make(tmp_path, "a/corpus.jsonl", "a/corpus.jsonl.gz", "a/queries.jsonl", "a/README.md")
    make(tmp_path, "b/corpus.jsonl.gz", "b/qrels/test.txt", "c/corpus.jsonl", "c/notes.txt")

    assert ids(tmp_path / "a", on_skip=pytest.fail) == ["from a/corpus.jsonl"]
    assert ids(tmp_path) == [
        "from a/corpus.jsonl",
        "from b/corpus.jsonl.gz",
        "from c/corpus.jsonl",
        "c/notes.txt",
    ]


def test_other_types_are_reported_and_fail_only_when_named(tmp_path):
    make(tmp_path, "a.png", "b.txt")
    skipped = []

    assert ids(tmp_path) == ids(tmp_path, on_skip=skipped.append) == ["b.txt"]
    assert ["a.png: .png files are not read" in str(error) for error in skipped] == [True]
    with pytest.raises(InputError, match=r"a\.png"):
        ids([tmp_path, tmp_path / "a.png"])


def test_a_file_that_vanishes_is_skipped(tmp_path):
    make(tmp_path, "a.txt", "b.txt")
    skipped = []
    corpus = read_corpus(tmp_path, on_skip=skipped.append)
    (tmp_path / "a.txt").unlink()

    assert [d.id for d in corpus] == ["b.txt"]
    assert "a.txt: no such file" in str(skipped[0])


@posix
def test_links_are_followed_without_loops_or_stolen_names(tmp_path):
    make(tmp_path, "root/real/z.txt", "outside/far.txt", "neighbour.txt")
    links = {"a": "real", "b.txt": "real/z.txt", "out": "../outside", "up": "..", "me": "me"}
    for name, target in (links | {"real/back": ".."}).items():
        (tmp_path / "root" / name).symlink_to(target)

    assert ids(tmp_path / "root", on_skip=pytest.fail) == ["real/z.txt"]
    followed = ids(tmp_path / "root", on_skip=pytest.fail, follow_links=True)
    assert followed == ["out/far.txt", "real/z.txt"]


@posix
def test_pipes_and_broken_links_are_reported_not_opened(tmp_path):
    make(tmp_path, "c.txt")
    os.mkfifo(tmp_path / "a.txt")
    (tmp_path / "b.txt").symlink_to("gone")
    skipped = []

    assert ids(tmp_path, on_skip=skipped.append) == ["c.txt"]
    assert "a.txt: this is a pipe" in str(skipped[0])
    assert "b.txt: no such file" in str(skipped[1])
    with pytest.raises(InputError, match="pipe"):
        ids(tmp_path / "a.txt")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_names_that_are_not_utf8_stay_apart_and_can_be_found_again(tmp_path):
    folder = tmp_path / os.fsdecode(b"\xe9t\xe9")
    folder.mkdir()
    for name in (b"caf\xe8.txt", b"caf\xe9.txt", "café.txt".encode()):
        (folder / os.fsdecode(name)).write_text("words")
    corpus = read_corpus(folder)

    documents = sorted(corpus, key=lambda document: document.id)

    assert [d.id for d in documents] == [r"caf\xe8.txt", r"caf\xe9.txt", "café.txt"]
    assert corpus.whole_sources == {d.source for d in documents}
    (folder / os.fsdecode(b"caf\xe9.txt")).unlink()
    assert [corpus.has_gone(d.source) for d in documents] == [False, True, False]


def test_readers_and_metrics_import_nothing_heavy():
    code = "import sys, xlnet_retrieval.corpus, xlnet_retrieval.evaluation; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    readers = {"pyarrow", "pypdfium2", "selectolax", "pathspec"}
    assert not {"torch", "numpy", "charset_normalizer", *readers} & set(modules)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "*.md"}, ["A.MD", "old/c.md", "sub/old/e.md"]),
        ({"include": ["sub/**", "b.*"]}, ["b.txt", "sub/d.txt", "sub/old/e.md"]),
        ({"include": "sub", "exclude": "old"}, ["sub/d.txt"]),
        ({"include": "root/sub/*.txt"}, ["sub/d.txt"]),
        ({"exclude": ["/old/", "*.txt", "*.png"]}, ["A.MD", "sub/old/e.md"]),
        ({"exclude": ["**/old/*", "#*", "[a-b].*", "?.png"]}, ["sub/d.txt"]),
    ],
)
def test_globs_choose_files_and_the_rest_pass_in_silence(tmp_path, monkeypatch, options, expected):
    names = ["A.MD", "b.txt", "#x.txt", "p.png", "old/c.md", "sub/d.txt", "sub/old/e.md"]
    make(tmp_path / "root", *names)
    monkeypatch.chdir(tmp_path)
    assert ids("root", on_skip=pytest.fail, **options) == expected


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="use one of txt"):
        read_corpus(tmp_path, format="wordperfect")


def test_content_names_the_format_where_a_suffix_does_not(tmp_path):
    for name in ("fr940104.0", "ap880212", "news.txt", "news.xml"):
        (tmp_path / name).write_text(f"<DOC>\n<DOCNO> {name}! </DOCNO><TEXT>words</TEXT></DOC>")
    make(tmp_path, "Makefile", "pom.xml", "~$draft.docx")
    skipped = []

    found = ids(tmp_path, on_skip=skipped.append)

    assert found == ["ap880212!", "fr940104.0!", "news.txt!", "news.xml!"]
    assert ["are not read" in str(error) for error in skipped] == [True, True]
    assert ids(tmp_path / "Makefile") == ["from Makefile"]
    assert ids(tmp_path / "pom.xml", format="txt") == ["pom.xml"]


def test_a_name_gives_one_id_however_its_accents_are_stored(tmp_path):
    make(tmp_path, unicodedata.normalize("NFD", "café.txt"))
    assert ids(tmp_path, include="café.*") == ["café.txt"]


def test_a_corpus_tells_what_has_gone_from_what_was_not_read(tmp_path):
    root = tmp_path.resolve() / "root"
    make(root, "a.txt", "left-out.txt", "b.jsonl", "c.jsonl")
    (root / "c.jsonl").write_text('{"id": 1, "text": "t"}\n{cut')
    (root / "emptied.jsonl").touch()
    corpus = read_corpus(root, exclude="left-*", on_skip=lambda error: None)
    list(corpus)

    assert corpus.whole_sources == {str(root / n) for n in ("a.txt", "b.jsonl", "emptied.jsonl")}
    assert corpus.has_gone(str(root / "sub" / "gone.txt"))
    kept = [root / "left-out.txt", f"{root}-2/gone.txt", "<stdin>", ""]
    assert not any(corpus.has_gone(str(source)) for source in kept)


def test_a_root_that_may_be_an_unmounted_drive_has_a_problem(tmp_path):
    make(
        tmp_path, "full/sub/a.txt", "bare/.DS_Store", "bare/desktop.ini", "bare/index/index.sqlite"
    )
    roots = read_corpus([tmp_path / n for n in ("full", "bare", "gone")], missing_ok=True).roots
    assert [root.problem for root in roots] == ["", "empty", "missing"]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="root may read everything")
def test_files_in_an_unreadable_folder_have_not_gone(tmp_path):
    make(tmp_path, "a.txt")
    tmp_path.chmod(0)
    try:
        corpus = read_corpus(tmp_path, on_skip=lambda error: None)
        assert (corpus.roots[0].problem, list(corpus)) == ("unreadable", [])
        assert not corpus.has_gone(str(tmp_path.resolve() / "a.txt"))
    finally:
        tmp_path.chmod(0o700)


@pytest.mark.parametrize("name", ["a.ipynb", "a.epub", "a.odt", "a.pptx", "a.xlsx"])
def test_a_bad_file_in_a_folder_raises_unless_on_skip_takes_it(tmp_path, name):
    (tmp_path / name).write_text("{ not what its name says")
    (tmp_path / "good.txt").write_text("Low tide is at noon.")

    skipped = []
    assert [d.id for d in read_corpus(tmp_path, on_skip=skipped.append)] == ["good.txt"]
    assert [error.path.name for error in skipped] == [name]
    with pytest.raises(InputError, match=name):
        list(read_corpus(tmp_path))


def test_a_broken_library_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.md").write_text("---\ntitle: Tides\n---\nLow tide is at noon.")
    monkeypatch.setitem(sys.modules, "yaml", None)

    with pytest.raises(ConfigError, match="cannot load a library"):
        list(read_corpus(tmp_path, on_skip=print))
