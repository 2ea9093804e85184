import os
import shutil

import pytest

from xlnet_retrieval import Document, read_corpus

TOKEN = "a-token-for-the-tests"
PAGE = "<p>A kite</p><script>window.ran = 1</script>"


@pytest.fixture(params=["stamped", "unstamped"])
def folder(request, tmp_path, empty):
    """Indexed. Documents that were added one by one leave the index no stamp of their file."""
    folder = tmp_path / "docs"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / 'café; "x".html').write_text(PAGE)
    (folder / "rows.jsonl").write_text('{"id": "a", "text": "Kept"}\n{"id": "b", "text": "Not"}')
    for path in folder.rglob("*.*"):
        os.utime(path, (1e9, 1e9))
    corpus = read_corpus(folder)
    empty.add(corpus if request.param == "stamped" else list(corpus))
    return folder


ID = {"id": 'sub/café; "x".html'}


def test_a_file_is_given_only_for_the_token_and_never_as_a_page(start, folder):
    client = start(token=TOKEN)
    assert client.get("/documents/file", params=ID).status_code == 401
    assert client.get("/documents/status", params=ID).status_code == 401

    given = client.get("/documents/file", params=ID, headers={"Authorization": f"Bearer {TOKEN}"})

    assert given.text == PAGE
    assert given.headers["Content-Type"] == "application/octet-stream"
    assert given.headers["X-Content-Type-Options"] == "nosniff"
    assert given.headers["Content-Disposition"].endswith("''caf%C3%A9%3B%20%22x%22.html")


def test_only_a_whole_file_that_the_index_holds_is_given(start, empty, folder):
    (folder / "other.txt").write_text("Never indexed")
    empty.delete("b")
    empty.add([Document("other.txt", "Words", metadata={"path": str(folder / "other.txt")})])
    client = start()

    for id in ("a", "rows.jsonl", "other.txt", str(folder / "other.txt"), "sub/../other.txt"):
        assert client.get("/documents/file", params={"id": id}).status_code == 404
    assert client.get("/documents/status", params={"id": "a"}).json()["file"] is None


def link_instead(path):
    """The link leads to a file of the same size and time."""
    elsewhere = shutil.move(path, path.with_name("elsewhere"))
    path.symlink_to(elsewhere)


@pytest.mark.parametrize(
    ("change", "state", "status"),
    [
        (lambda path: None, "current", 200),
        (lambda path: path.write_text(PAGE.upper()), "changed", 409),
        (link_instead, "changed", 409),
        (lambda path: link_instead(path.parent), "changed", 409),
        (lambda path: path.unlink(), "gone", 410),
    ],
)
def test_a_changed_or_missing_file_is_named_as_such(start, folder, change, state, status):
    client = start()

    change(folder / ID["id"])

    assert client.get("/documents/status", params=ID).json()["file_state"] == state
    assert client.get("/documents/file", params=ID).status_code == status


def test_a_record_that_is_named_as_its_file_does_not_give_the_other_records(start, empty, tmp_path):
    (tmp_path / "files.csv").write_text("id,type,text\nfiles.csv,csv,This list\npay,pdf,A secret")
    empty.add(read_corpus(tmp_path / "files.csv"))

    assert empty.delete("pay") == 1

    empty.sync()
    assert "files.csv" in empty
    assert start().get("/documents/file", params={"id": "files.csv"}).status_code == 404


def test_a_file_that_was_read_through_a_link_is_given_until_the_link_changes(
    start, empty, tmp_path
):
    (docs := tmp_path / "docs").mkdir()
    for name in ("near", "away"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
        os.utime(tmp_path / name / "a.txt", (1e9, 1e9))
    (docs / "link").symlink_to(tmp_path / "near")
    empty.add(read_corpus(docs, follow_links=True))
    client, id = start(), {"id": "link/a.txt"}
    assert client.get("/documents/file", params=id).text == "near"

    (docs / "link").unlink()
    (docs / "link").symlink_to(tmp_path / "away")

    assert client.get("/documents/file", params=id).status_code == 409
    assert empty.sync().replaced == 1
    assert client.get("/documents/file", params=id).text == "away"
