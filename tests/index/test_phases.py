"""Words first, vectors behind, and what an edit spares the encoder."""

import json
import random
import shutil
import sqlite3
from contextlib import closing, nullcontext

import pytest
from milvus_server import MilvusServer
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Document, Encoder, Index, StorageError, read_corpus
from xlnet_retrieval.index import encode
from xlnet_retrieval.index.ingest import ingest
from xlnet_retrieval.index.writer import AddOptions
from xlnet_retrieval.storage.snapshot import Watermark, checksum
from xlnet_retrieval.storage.vectors import ivf_files

DOCUMENTS = [Document(f"d{n}", f"tag{n} {PROSE[400 * n :][:400]}") for n in range(8)]
LONG = PROSE[:12_000]


@pytest.fixture(scope="module")
def parted_encoder(tiny_encoder, tmp_path_factory):
    """The tiny model, with a walk that starts anew where the text says so."""
    tiny_encoder.save(folder := tmp_path_factory.mktemp("parted") / "model")
    profile = json.loads((folder / "retrieval.json").read_text())
    profile["walk"] |= {"part_length": 128}
    (folder / "retrieval.json").write_text(json.dumps(profile))
    return Encoder.load(folder, device="cpu", precision="fp32")


def encodings(index):
    with index.shards.head.store.snapshot() as snapshot:
        return {e.id: checksum(snapshot.encoded(e)) for e in snapshot.entries_after(Watermark())}


def clean_build(index, tmp_path):
    with Index.create(tmp_path / "clean", index.encoder) as clean:
        clean.add(index.get(hit.id) for hit in index.search(k=None))
        found = encodings(clean)
    shutil.rmtree(tmp_path / "clean")
    return found


def leftovers(folder):
    """Rows that belong to no document."""
    counts = [
        "SELECT count(*) FROM retired",
        *(
            f"SELECT (SELECT count(*) FROM {table}) - count(*) FROM documents"
            for table in ("texts", "document_vectors")
        ),
        *(
            f"SELECT (SELECT count(*) FROM {table}) - total(passages) FROM documents"
            for table in ("passages", "passage_vectors", "token_codes")
        ),
    ]
    with closing(sqlite3.connect(folder / "index.sqlite")) as database:
        return sum(abs(database.execute(count).fetchone()[0]) for count in counts)


def tokens_encoded(index, documents, **options):
    counts = []
    index.add(documents, progress=lambda tokens, _: counts.append(tokens), **options)
    return sum(counts)


def test_words_only_encodes_nothing_and_any_later_add_finishes(index, encoded, tmp_path):
    assert index.add(DOCUMENTS, words_only=True).added == 8

    assert (encoded, index.info()["pending"], index.check()) == ([], 8, [])
    assert index.search("tag3", mode="bm25")[0].passages[0].text.startswith("tag3")
    assert index.check(repair=True) == []
    before = index.info()

    index.add([])

    assert (len(encoded), index.info()["pending"], index.check()) == (8, 0, [])
    assert (index.info()["passages"], index.info()["tokens"]) == (
        before["passages"],
        before["tokens"],
    )
    assert encodings(index) == clean_build(index, tmp_path)


def test_every_word_can_be_found_before_the_first_token_is_encoded(index, folder):
    seen = []

    def progress(tokens, _):
        if tokens and not seen:
            with Index.open(folder) as reader:
                seen.append((reader.search("tag7", mode="bm25")[0].id, reader.info()["pending"]))

    index.add(DOCUMENTS, progress=progress)

    assert seen == [("d7", 8)]


def test_progress_passes_every_character_once(index):
    index.add(DOCUMENTS[:2])
    given, characters = [*DOCUMENTS, Document("copy", DOCUMENTS[5].text)], []

    index.add(given, progress=lambda _, passed: characters.append(passed))

    assert sum(characters) == pytest.approx(sum(len(document.text) for document in given))


def test_each_phase_has_a_bar_that_climbs_to_its_end(index):
    reading, encoding = [], []
    options = AddOptions(
        reading_bar=lambda: nullcontext(lambda share, _: reading.append(share)),
        encoding_bar=lambda: nullcontext(lambda share, _: encoding.append(share)),
    )

    ingest(index.shards.only(), read_corpus(DEMO / "corpus"), options)

    for shares in (reading, encoding):
        assert (shares == sorted(shares), shares[0] < 0.3, shares[-1]) == (True, True, 1)


def test_a_stop_keeps_what_was_encoded(index, encoded):
    def progress(tokens, _):
        if "d5" in encoded:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encode, "MOST_DOCUMENTS", 1)
        index.add(DOCUMENTS, progress=progress)
    assert index.info()["pending"] == 3
    encoded.clear()

    index.sync()

    assert (encoded, index.check()) == (["d5", "d6", "d7"], [])


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_phases_ends_as_a_clean_build(
    folder, parted_encoder, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(ivf_files, "MEMORY_PASSAGES", 4)  # so that vector files are written too
    rng, texts = random.Random(seed), ["", *(LONG[: 500 * n] for n in range(1, 5))]
    with Index.create(folder, parted_encoder) as index:
        for _ in range(10):
            names = rng.sample("abcde", 3)
            if rng.random() < 0.25:
                index.delete(names[:2])
            else:
                documents = [Document(name, rng.choice(texts)) for name in names]
                index.add(documents, words_only=rng.random() < 0.7)
            assert index.check() == []
        index.add([])

        assert (encodings(index), leftovers(folder)) == (clean_build(index, tmp_path), 0)
        assert len(index.search("harbour", None, mode="dense")) == len(index)


@pytest.mark.parametrize("at", [0, len(LONG) // 2, len(LONG)])
def test_an_edit_encodes_only_its_part_even_after_reopening(folder, parted_encoder, tmp_path, at):
    with Index.create(folder, parted_encoder) as index:
        whole = tokens_encoded(index, [Document("long", LONG)])
        for word in (" first ", " osprey "):  # the second replaces a version that is pending
            index.add([Document("long", LONG[:at] + word + LONG[at:])], words_only=True)

    with Index.open(folder, parted_encoder) as index:
        assert 0 < tokens_encoded(index, []) < whole / 5
        assert (encodings(index), leftovers(folder)) == (clean_build(index, tmp_path), 0)


def test_a_model_with_no_parts_encodes_an_edited_text_again(index, tmp_path):
    whole = tokens_encoded(index, [Document("long", LONG)])

    assert tokens_encoded(index, [Document("long", f"{LONG} Osprey.")]) > whole
    assert encodings(index) == clean_build(index, tmp_path)


def test_a_damaged_earlier_version_is_not_reused(folder, parted_encoder, tmp_path):
    with Index.create(folder, parted_encoder) as index:
        index.add([Document("long", LONG)])
        with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
            database.execute("UPDATE passage_vectors SET vector = zeroblob(32) WHERE passage = 1")

        index.add([Document("long", f"{LONG} More.")])

        assert encodings(index) == clean_build(index, tmp_path)


def test_texts_that_change_places_or_outlive_their_id_are_not_encoded_again(index, encoded):
    first, second, third = DOCUMENTS[:3]
    index.add([first, second, third])
    encoded.clear()

    swapped = [Document(first.id, second.text), Document(second.id, first.text)]
    index.add([*swapped, Document("moved", third.text)], words_only=True)
    index.delete(third.id)
    index.add([])

    assert (encoded, index.info()["pending"], index.check()) == ([], 0, [])


def test_a_delete_erases_the_earlier_version_too(index, folder):
    index.add(DOCUMENTS[:1])
    index.add([Document("d0", "rewritten"), DOCUMENTS[1]], words_only=True)

    index.delete("d0")

    with closing(sqlite3.connect(folder / "index.sqlite")) as database:
        assert database.execute("SELECT text FROM texts").fetchall() == [(DOCUMENTS[1].text,)]


def test_passages_that_another_release_cut_are_cut_again(index, folder, tmp_path):
    index.add(DOCUMENTS[:3], words_only=True)
    with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
        database.execute("UPDATE passages SET stop = stop - 1 WHERE number = 1")

    index.add([])

    assert (encodings(index), index.check()) == (clean_build(index, tmp_path), [])


def test_a_damaged_pending_document_is_named_and_the_advice_works(index, folder):
    index.add(DOCUMENTS[:3], words_only=True)
    with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
        database.execute("DELETE FROM texts WHERE document = 2")

    assert "'d1' is damaged" in index.check()[0]
    with pytest.raises(StorageError, match=r"'d1' is damaged.*Delete it"):
        index.add([])
    index.delete("d1")
    assert (index.add(DOCUMENTS[:3]).added, index.info()["pending"], index.check()) == (1, 0, [])


def test_milvus_gets_each_vector_once_it_is_encoded(folder, tiny_encoder, tmp_path):
    with (
        MilvusServer(tmp_path / "milvus") as server,
        Index.create(folder, tiny_encoder, vectors=f"milvus:{server.uri}") as index,
    ):
        index.add(DOCUMENTS[:3])
        index.add([Document("d0", "rewritten"), *DOCUMENTS[3:6]], words_only=True)
        index.delete(["d1", "d4"])
        assert (index.check(), index.search("tag3", mode="hybrid")[0].id) == ([], "d3")

        index.add([])

        found = [hit.id for hit in index.search("harbour", None, mode="dense")]
        assert (index.check(), sorted(found)) == ([], ["d0", "d2", "d3", "d5"])


def test_the_command_stops_after_words_and_finishes_with_no_arguments(cli, tiny_folder):
    said = cli("index", "-", "--words-only", "--model", tiny_folder, stdin="Low tide.").stderr

    assert "1 document is searchable by words only" in said
    assert json.loads(cli("info", "--json").stdout)["pending"] == 1
    assert "words only" not in cli("index").stderr
    assert json.loads(cli("info", "--json").stdout)["pending"] == 0
    assert "remembers no files" in cli("index", status=1).stderr
