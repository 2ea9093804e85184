"""XLNet splits a piece like "1999,". What was stored before we did so must stay as it was."""

import json
import random
import shutil

import pytest
import sentencepiece
import transformers
from sentencepiece import sentencepiece_model_pb2
from tiny_models import PROSE

from xlnet_retrieval import Document, Encoder, Index
from xlnet_retrieval.model.tokenizer import COMMA_RULE, SETTINGS, load_tokenizer
from xlnet_retrieval.train.pretraining.token_cache import TokenCache
from xlnet_retrieval.train.pretraining.vocabulary import train_tokenizer

TEXT = "In 1999, and 2000, then"


@pytest.fixture
def published(tiny_folder, tmp_path):
    """An XLNet folder whose vocabulary has such pieces, as the published ones do."""
    folder = shutil.copytree(tiny_folder, tmp_path / "published")
    model = sentencepiece_model_pb2.ModelProto.FromString((folder / "spiece.model").read_bytes())
    known = {piece.piece for piece in model.pieces}
    added = [text for text in ("▁1999,", "▁1999", "▁2", "000,", "000") if text not in known]
    for piece, text in zip([p for p in model.pieces[50:] if len(p.piece) > 4], added, strict=False):
        piece.piece, piece.score = text, -1.0
    (folder / "spiece.model").write_bytes(model.SerializeToString())
    return folder


def pieces_of(tokenizer):
    return [tokenizer.pieces()[number] for number in tokenizer.encode(TEXT).ids]


def forget_the_setting(folder):
    settings = json.loads((folder / SETTINGS).read_text())
    del settings[COMMA_RULE]
    (folder / SETTINGS).write_text(json.dumps(settings))


@pytest.mark.parametrize("as_json", [False, True])
def test_a_published_tokenizer_splits_the_comma_off(published, as_json):
    library = sentencepiece.SentencePieceProcessor(model_file=str(published / "spiece.model"))
    assert {"▁1999,", "000,"} <= set(library.encode(TEXT, out_type=str))
    if as_json:
        transformers.XLNetTokenizer.from_pretrained(published).save_pretrained(published)
        (published / "spiece.model").unlink(missing_ok=True)
    tokenizer = load_tokenizer(published)

    tokens, pieces = tokenizer.encode(TEXT), pieces_of(tokenizer)

    assert "| 1999|,|" in "|".join(pieces)
    assert "| 2|000|,|" in "|".join(pieces)
    spans = [TEXT[start:end].strip() for start, end in tokens.offsets]
    assert [s for s in spans if s[-1:] in tuple("029,")] == ["1999", ",", "2", "000", ","]
    assert list(tokenizer.ids_in_parts(TEXT)) == [tokens.ids.tolist()]


def test_the_rule_is_recorded_and_is_off_in_a_folder_saved_before_it(published, tmp_path):
    encoder = Encoder.load(published)
    encoder.save(tmp_path / "saved")
    assert Encoder.load(tmp_path / "saved").fingerprint == encoder.fingerprint

    forget_the_setting(tmp_path / "saved")

    assert " 1999," in pieces_of(load_tokenizer(tmp_path / "saved"))
    assert Encoder.load(tmp_path / "saved").fingerprint != encoder.fingerprint


def test_it_is_off_in_a_training_run_begun_before_it(published, tmp_path):
    cache = TokenCache(tmp_path / "tokens")
    cache.write({}, [TEXT], load_tokenizer(published))
    assert load_tokenizer(cache.folder).splits_digit_comma

    forget_the_setting(cache.folder)

    assert not load_tokenizer(cache.folder).splits_digit_comma


def test_an_index_built_before_it_keeps_its_tokenizer(published, tmp_path):
    (published / SETTINGS).write_text(json.dumps({COMMA_RULE: False}))
    with Index.create(tmp_path / "index", Encoder.load(published)) as index:
        index.add([Document("a", TEXT), Document("b", "red kite")])
        expected = index.search("1999, then", mode="dense")
    forget_the_setting(tmp_path / "index" / "model")
    forget_the_setting(published)

    with Index.open(tmp_path / "index") as index:
        assert index.search("1999, then", mode="dense") == expected
        assert " 1999," in pieces_of(index.encoder.engine.tokenizer)


def test_a_new_vocabulary_follows_it_in_transformers_too(tmp_path):
    rng = random.Random(0)
    years = [" ".join(f"{rng.choice([1999, 2000])}," for _ in range(9)) for _ in range(99)]
    tokenizer = train_tokenizer([*PROSE.splitlines(), *years], 400)
    tokenizer.save(tmp_path)

    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT)["input_ids"]

    assert " 1999," in tokenizer.pieces()
    assert load_tokenizer(tmp_path).splits_digit_comma
    assert theirs[:-2] == tokenizer.encode(TEXT).ids.tolist()
