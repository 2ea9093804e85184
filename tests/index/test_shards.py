"""Sharded indexes on one machine, beside one index of the same corpus."""

import json
import random
import shlex
import shutil
from collections import Counter
from dataclasses import asdict

import pytest
from click.testing import CliRunner
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, Index, InputError, StorageError, read_corpus
from xlnet_retrieval.cli import main
from xlnet_retrieval.corpus import corpus as corpus_module
from xlnet_retrieval.index import creation, writer
from xlnet_retrieval.index.placement import shard_of


def text(number):
    return f"{PROSE[150 * number :][:300]} zq{number}x"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "files" / "team").mkdir(parents=True)
    for number in range(12):
        (folder / f"{number}.txt").write_text(text(number), encoding="utf-8")
    write_records(folder.parent, range(20, 28))
    return folder.parent


def write_records(folder, numbers):
    records = [{"id": f"r{n}", "text": text(n), "year": 2000 + n} for n in numbers]
    (folder / "records.jsonl").write_text("\n".join(map(json.dumps, records)))


@pytest.fixture
def sharded(tmp_path, tiny_encoder):
    with Index.create(tmp_path / "sharded", tiny_encoder, shards=3) as index:
        yield index


def homes(index):
    held = index.shards.read(lambda snapshot: snapshot.ids())
    return sorted((id, number) for number, ids in enumerate(held) for id in ids)


def documents(index):
    return [index.get(id) for id, _ in homes(index)]


def outcome(call):
    try:
        summary = asdict(call())
    except InputError as error:
        return type(error)
    return {name: sorted(v) if isinstance(v, list) else v for name, v in summary.items()}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_ids_are_spread_evenly_whatever_their_accents_spelling():
    for count in (2, 3, 8):
        for pattern in ("{}", "clueweb09-en0000-00-{:05}", "site/{}/index.html"):
            sizes = Counter(shard_of(pattern.format(n), count) for n in range(1000 * count))
            assert sorted(sizes) == list(range(count)) and min(sizes.values()) > 900
    assert shard_of("caf\u00e9", 997) == shard_of("cafe\u0301", 997)


def test_each_document_is_in_its_own_shard_and_is_found_as_in_one_index(files, sharded, index):
    tokens = []
    index.add(read_corpus(files))
    sharded.add(read_corpus(files), progress=lambda count, _: tokens.append(count))

    assert all(number == shard_of(id, 3) for id, number in homes(sharded))
    assert len({name for _, name in homes(sharded)}) == 3
    assert documents(sharded) == documents(index)
    assert sum(tokens) == sharded.info()["tokens"] == index.info()["tokens"]
    assert sharded.info()["roots"] == [str(files)] and sharded.check() == []
    for options in ({"mode": "dense"}, {"mode": "dense", "where": "year > 2022"}):
        ours, theirs = (each.search("the harbour", 20, **options) for each in (sharded, index))
        assert ours == theirs
    assert sharded.delete(["r20", "team/3.txt", "none"]) == 2 and len(sharded) == 18


@pytest.mark.parametrize("seed", range(4))
def test_changes_to_the_files_have_the_outcome_that_they_have_in_one_index(
    files, sharded, index, seed, monkeypatch
):
    monkeypatch.setattr(writer, "BATCH_DOCUMENTS", 3)
    rng = random.Random(seed)

    def some(most):
        found = sorted(files.rglob("*.txt"))
        return rng.sample(found, min(len(found), rng.randint(1, most)))

    changes = [
        lambda: [path.write_text(text(rng.randrange(40, 90))) for path in some(3)],
        lambda: [path.unlink() for path in some(12)],
        lambda: [path.write_text("") for path in some(12)],
        lambda: [path.rename(path.with_stem(f"{path.stem}b")) for path in some(12)],
        lambda: [(files / f"n{n}.txt").write_text(text(n)) for n in rng.sample(range(30, 40), 4)],
        lambda: write_records(files, rng.sample(range(20, 30), rng.randint(1, 8))),
        lambda: [each.delete([f"r{n}" for n in (20, 21)]) for each in (sharded, index)],
    ]
    for each in (sharded, index):
        each.add(read_corpus(files))
    for change in rng.sample(changes, len(changes)):
        change()
        options = {"prune": rng.choice([None, None, True, False]), "words_only": rng.random() < 0.3}

        assert outcome(lambda: sharded.sync(**options)) == outcome(lambda: index.sync(**options))  # noqa: B023
        assert documents(sharded) == documents(index)
    assert sharded.check() == []


def test_a_file_keeps_its_id_and_a_second_of_its_name_gets_another(files, sharded, index, tmp_path):
    (other := tmp_path / "other" / "team").mkdir(parents=True)
    (other / "1.txt").write_text(text(50))
    for number, (root, options) in enumerate(
        [(files, {}), (files / "team" / "2.txt", {}), (other.parent, {}), (files, {"prefix": "a/"})]
    ):
        (files / "team" / "2.txt").write_text(text(60 + number))
        for each in (sharded, index):
            each.add(read_corpus(root, **options))

        assert documents(sharded) == documents(index)
    assert "other/team/1.txt" in sharded and "2.txt" not in sharded


def test_an_option_that_a_stored_file_cannot_be_read_with_is_not_remembered(files, sharded, caplog):
    sharded.add(read_corpus(files))
    sharded.add(read_corpus(files, text_field="nosuch", on_skip=lambda error: None))
    write_records(files, range(20, 29))

    assert sharded.sync().added == 1
    assert "not remembered" in caplog.text


def test_a_rerun_parses_and_encodes_nothing(files, sharded, tmp_path, monkeypatch):
    sharded.add(read_corpus(files))
    monkeypatch.delattr(corpus_module, "_read")

    with Index.open(tmp_path / "sharded") as again:
        assert again.sync().unchanged == 20
        assert again.shards.head.encoders.loaded is None


def test_a_corpus_passes_over_a_sharded_index_inside_it(files, sharded, tmp_path):
    skipped = []

    assert len(list(read_corpus(tmp_path, on_skip=skipped.append))) == 20
    assert skipped == []


def test_what_came_before_a_bad_document_is_kept_and_encoded(sharded):
    with pytest.raises(InputError, match="item 5 is str"):
        sharded.add([*(Document(str(n), text(n)) for n in range(5)), "no document"])

    assert (len(sharded), sharded.info()["pending"]) == (5, 0)


def test_a_lost_shard_is_named_by_every_command_until_it_is_replaced(files, tiny_folder):
    built = command("index", files, "--index", "s", "--shards", 3, "--model", tiny_folder)
    assert "20 added" in built.stderr
    found = command("search", "zq3x", "--index", "s", "--mode", "bm25", "--json").stdout
    assert [(hit["id"], hit["index"]) for hit in json.loads(found)] == [("team/3.txt", None)]
    with Index.open("s") as opened:
        before, lost = documents(opened), opened.info()["shards"][1]
        shutil.move("s/shard-1", "moved")
        with pytest.raises(StorageError, match="has lost shard-1 "):
            opened.search("harbour")
        shutil.copytree("s/shard-0", "s/shard-1")  # no other index is taken for it

        for arguments in (["search", "harbour"], ["info"], ["check"], ["index"]):
            result = command(*arguments, "--index", "s")
            assert result.exit_code == 1 and "has lost shard-1 " in result.stderr
        assert "holds another index" in command("index", "--index", "s", "--replace-lost").stderr
        shutil.rmtree("s/shard-1")

        assert f"{lost} added" in command("index", "--index", "s", "--replace-lost").stderr
        assert documents(opened) == before


def test_check_finds_damage_to_the_model_that_searches_use(sharded, tmp_path):
    (tmp_path / "sharded/shard-head/model/config.json").write_text("{")

    (error,) = sharded.check()

    assert error.startswith("shard-head: The index's copy of its model is damaged")


def test_a_copy_that_lacks_a_shard_does_not_take_the_original_s(files, sharded):
    sharded.add(read_corpus(files), words_only=True)
    shutil.copytree("sharded", "a copy", ignore=shutil.ignore_patterns("shard-1"))

    said = command("check", "--index", "a copy").stderr
    assert "has lost shard-1 " in said
    assert command(*shlex.split(said.partition("xlnet-retrieve ")[2])).exit_code == 0
    with Index.open("a copy") as copy:
        assert copy.delete([id for id, _ in homes(copy)]) == len(sharded) == 20


def test_edited_files_of_a_moved_folder_keep_their_ids_in_every_shard(files, sharded):
    sharded.add(read_corpus(files / "team"), words_only=True)
    moved = (files / "team").rename(files / "crew")
    for number in range(1, 12):
        (moved / f"{number}.txt").write_text(text(40 + number))

    summary = sharded.add(read_corpus(moved), words_only=True)

    assert (summary.replaced, summary.unchanged, summary.clashes) == (11, 1, [])


def test_a_stop_while_the_shards_are_made_loses_nothing(tmp_path, tiny_encoder, monkeypatch):
    def stopping(blueprint, placement, number, make=creation.make_shard):
        make(blueprint, placement, number)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(creation, "make_shard", stopping)
        Index.create(tmp_path / "s", tiny_encoder, shards=2)
    with pytest.raises(StorageError, match=r"shard-1 \(never made\)"):
        Index.open(tmp_path / "s")

    with Index.create(tmp_path / "s", tiny_encoder, language="german") as index:
        assert index.shards.read(lambda snapshot: snapshot.language()) == ["german"] * 2


def test_an_open_index_follows_a_new_number_of_shards(files, sharded, tmp_path, tiny_encoder):
    shutil.rmtree(tmp_path / "sharded")
    with Index.create(tmp_path / "sharded", tiny_encoder, shards=5) as anew:
        anew.add(read_corpus(files), words_only=True)

    assert len(sharded) == 20


def test_shards_are_searched_beside_another_index(files, sharded, index, folder):
    sharded.add(read_corpus(files), words_only=True)
    index.add([Document("own", "zq3x")])

    with Index.open(["sharded", folder]) as both:
        names = {hit.index for hit in both.search("zq3x", mode="bm25")}
        assert both.info()["roots"] == [str(files)]

    assert names == {"sharded", str(folder)}


def test_what_cannot_work_is_refused(sharded, index, folder, tmp_path):
    for place, has in ((tmp_path / "sharded", "has 3 shards"), (folder, "has no shards")):
        with pytest.raises(ConfigError, match=f"{has}, not 2"):
            Index.create(place, shards=2)
    with Index.open(tmp_path / "sharded/shard-0") as one, pytest.raises(StorageError, match="part"):
        one.add([Document("r20", "in another shard too")])
    with pytest.raises(ConfigError, match="has no shards"):
        Index.open(folder, ray="auto")
    for junk in ("", "[]", '{"version": 1, "folder": ".", "shards": []}'):
        (tmp_path / "sharded" / "shards.json").write_text(junk)
        with pytest.raises(StorageError, match=r"shards\.json is missing or damaged"):
            len(sharded)
