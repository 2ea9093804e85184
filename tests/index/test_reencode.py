"""Moving an index to another model, and iterating over its documents."""

import json
import os
import shutil
from pathlib import Path

import pytest
from milvus_server import MilvusServer
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, Index, StorageError, read_corpus
from xlnet_retrieval.index import draft, encode
from xlnet_retrieval.index import index as index_module
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.model import builtin
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.storage import store
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.storage.vectors import ivf_files


@pytest.fixture(scope="module")
def new(ranking_folder):
    """Another model than the tiny one, with a ranker."""
    from xlnet_retrieval import Encoder

    return Encoder.load(ranking_folder, device="cpu", memory_length=4)


@pytest.fixture(params=[None, 2], ids=["plain", "sharded"])
def old(request, tmp_path, tiny_encoder, monkeypatch):
    """An index of six files, a pending record, and a seventh file that was deleted from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ivf_files, "MEMORY_PASSAGES", 4)  # so that vector files are written too
    Path("docs").mkdir()
    for n in range(7):
        Path(f"docs/{n}.md").write_text(f"# Part {n}\n\nzq{n}x {PROSE[300 * n :][:300]}", "utf-8")
    with Index.create("old", tiny_encoder, shards=request.param, language="german") as index:
        index.add(read_corpus("docs", exclude="drafts", prefix="p/"))
        index.delete("p/6.md")
        index.add([Document("own", "tide", metadata={"n": 1}, page_starts=(0,))], words_only=True)
        yield index


def scores(index, mode="dense"):
    return {hit.id: hit.score for hit in index.search("the harbour", None, mode=mode)}


def test_it_gives_a_clean_build_with_no_files_and_keeps_all_else(old, new, encoded, tmp_path):
    documents, before = list(old), old.info()
    with Index.create("clean", new, language="german") as clean:
        clean.add(documents)
        expected = scores(clean)
    Path("docs").rename("away")

    with Index.open("old") as reader:
        meanwhile, unmoved = [], scores(reader)
        old.reencode(new, progress=lambda *_: meanwhile.append(scores(reader)))

        assert meanwhile and all(found == unmoved for found in meanwhile)
        assert scores(reader) == pytest.approx(expected, abs=1e-3) != unmoved
    assert (list(old), old.check(), scores(old)) == (documents, [], pytest.approx(expected))
    after = old.info()
    assert (after["fingerprint"], after["pending"]) == (new.fingerprint, 0)
    assert (before["default_mode"], after["default_mode"]) == ("hybrid", "knrm")
    for name in ("roots", "root_options", "language", "fields"):
        assert after[name] == before[name]
    Path("away").rename("docs")
    encoded.clear()
    assert (old.sync().unchanged, len(old), encoded) == (6, 7, [])
    assert not list(Path("old").rglob(draft.FOLDER))


def test_it_goes_on_after_a_stop_and_takes_in_what_changed_meanwhile(
    old, new, encoded, monkeypatch
):
    monkeypatch.setattr(encode, "MOST_DOCUMENTS", 1)
    before = scores(old)

    def stop(*_):
        if len(encoded) > 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        old.reencode(new, progress=stop)
    done = set(encoded[:-1])
    assert (scores(old), old.check(), len(done)) == (before, [], 4)
    old.delete("p/0.md")
    files = (path for path in Path("old").rglob("*") if path.is_file())
    assert not any(b"zq0x" in path.read_bytes() for path in files)
    old.add([Document("p/1.md", "edited"), Document("late", "added")], words_only=True)
    documents = list(old)
    encoded.clear()

    old.reencode(new)

    assert set(encoded) == {document.id for document in documents} - (done - {"p/1.md"})
    assert (list(old), old.check()) == (documents, [])


@pytest.mark.parametrize("step", ["overwrite_with", "_take_model", "discard"])
def test_a_stop_while_it_switches_over_is_finished_by_the_next_to_open_it(old, new, step):
    def stop(*_):
        if list(Path("old").rglob(draft.READY_FILE)):
            raise KeyboardInterrupt

    documents = list(old)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store.Store if step == "overwrite_with" else draft, step, stop)
        old.reencode(new)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StorageError, match="switching"):
        patch.setattr(store, "is_writable", lambda _: False)
        Index.open("old")

    with Index.open("old") as index:
        assert (list(index), index.check()) == (documents, [])
        assert index.encoder.fingerprint == new.fingerprint
        assert scores(index) == pytest.approx(scores(old), abs=1e-3)


def test_the_head_of_a_stopped_switch_is_not_switched_without_its_shards(cli, tiny_encoder, new):
    def stop(*_):
        raise KeyboardInterrupt

    Path("a.txt").write_text("Low tide.")
    with Index.create("s", tiny_encoder, shards=2) as index:
        index.add(read_corpus("a.txt"))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(draft, "switch_all", stop)
            index.reencode(new)

    assert "switching" in cli("index", "a.txt", "--forget", "--index", "s", status=1).stderr

    with Index.open("s") as index:
        assert index.info()["fingerprint"] == index.encoder.fingerprint == new.fingerprint


def test_a_slow_reader_does_not_switch_to_the_unfinished_draft_of_a_later_command(old, new):
    def stop(*_):
        raise KeyboardInterrupt

    before = old.info()["fingerprint"], scores(old)
    with pytest.raises(KeyboardInterrupt):
        old.reencode(new, progress=stop)

    draft.switch_all(old.shards.only(), "the mark of an earlier command")

    assert (old.info()["fingerprint"], scores(old)) == before
    assert list(Path("old").rglob(f"{draft.FOLDER}/index.sqlite"))


def test_a_trained_ranker_is_put_aside_with_its_model(old, new, tiny_encoder, caplog):
    trained = fusion.as_ranker().to_json()
    old.shards.only().configure(Transaction.set, Setting.TRAINED_RANKER, trained)

    old.reencode(new)
    assert not any(old.shards.read(Snapshot.setting, Setting.TRAINED_RANKER))
    assert "Train them again" in caplog.text
    old.reencode(tiny_encoder)

    assert all(old.shards.read(Snapshot.setting, Setting.TRAINED_RANKER))


def test_milvus_gets_a_collection_of_the_new_vectors(folder, tiny_encoder, new, tmp_path, caplog):
    with (
        MilvusServer(tmp_path / "milvus") as server,
        Index.create(folder, tiny_encoder, vectors=f"milvus:{server.uri}") as index,
    ):
        index.add([Document(str(n), PROSE[200 * n :][:200]) for n in range(3)])
        before = index.shards.head.read(Snapshot.setting, Setting.VECTORS)

        index.reencode(new)

        after = index.shards.head.read(Snapshot.setting, Setting.VECTORS)
        assert after == before | {"collection": after["collection"]} != before
        assert (index.check(), len(scores(index))) == ([], 3)
    assert "in memory" not in caplog.text


def test_the_command_moves_to_the_default_and_info_advises_it(cli, encoder):
    cli("index", "-", "--model", builtin.EARLIER_DEFAULTS[0], "--words-only", stdin="Low tide.")
    advice = cli("info").stdout.splitlines()[-1]
    assert f"newer default, {builtin.DEFAULT_MODEL}" in advice and "reencode" in advice

    assert f"now has the model {builtin.DEFAULT_MODEL}" in cli("reencode").stderr

    assert "already has" in cli("reencode").stderr
    assert json.loads(cli("info", "--json").stdout)["newer_model"] is None
    assert not Path("xlnet-index/model").exists()
    assert ModelRecord("./mine-v1", "", "", 1, {}, True).newer_version() is None


def test_a_name_is_not_taken_for_an_encoder(index):
    with pytest.raises(ConfigError, match=r"Encoder\.load"):
        index.reencode("xlnet-nano-v1")


def test_iterating_gives_each_document_once_while_they_are_replaced(old, monkeypatch):
    monkeypatch.setattr(index_module, "_ITERATED_DOCUMENTS", 2)
    seen = []

    for document in old:
        seen.append(document.id)
        old.add([Document(document.id, "replaced")], words_only=True)

    assert seen == ["own", *(f"p/{n}.md" for n in range(6))]
    shutil.copytree("old", "copy")
    with Index.open(["old", "copy"]) as both:
        assert len(list(both)) == len(both) == 14


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize("others", [0, 0o004], ids=["private", "shared"])
def test_the_index_stays_as_private_or_as_shared_as_it_was(old, new, others):
    for path in (Path("old"), *Path("old").rglob("*")) if others else ():
        path.chmod(0o755 if path.is_dir() else 0o644)

    old.reencode(new)

    paths = [path for path in Path("old").rglob("*") if path.suffix != ".lock"]
    assert any(path.parent.name == "model" for path in paths)
    assert [path for path in paths if path.stat().st_mode & 0o004 != others] == []
