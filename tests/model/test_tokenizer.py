import random

import numpy as np
import pytest
import transformers
from tiny_models import PROSE, write_sentencepiece, write_wordpiece

from xlnet_retrieval.model import tokenizer as tokenizer_module
from xlnet_retrieval.model.tokenizer import load_tokenizer


def write_converted_unigram(folder):
    """What transformers leaves when it saves an XLNet tokenizer again."""
    write_sentencepiece(folder)
    transformers.XLNetTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "spiece.model").unlink(missing_ok=True)


@pytest.fixture(
    scope="module", params=[write_sentencepiece, write_wordpiece, write_converted_unigram]
)
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    request.param(folder)
    return load_tokenizer(folder)


def test_control_symbols_in_text_stay_text(tokenizer):
    text = "put <sep> or [SEP] before <cls>, <eop> <mask> [PAD] last"

    tokens = tokenizer.encode(text)

    first_ordinary = 9 if tokenizer.sep_id == 4 else 5
    assert tokens.ids.min() >= first_ordinary
    assert "".join(text[a:b] for a, b in tokens.offsets).replace(" ", "").endswith("[PAD]last")


def test_offsets_hold_after_non_ascii_text(tokenizer):
    text = "İzmir… ﬁne 🙂 東京 e\u0301 ``so''  \r\n lighthouse"

    offsets = tokenizer.encode(text).offsets
    last_word = offsets[offsets[:, 1] > text.index("lighthouse")]

    assert text[last_word[0, 0] : last_word[-1, 1]] == "lighthouse"


@pytest.mark.parametrize("seed", range(10))
def test_offsets_are_ordered_and_inside_the_text(tokenizer, seed):
    alphabet = [
        *"ab ,.\n\t'`",
        "ﬁ",
        "…",
        "\u0301",
        "🙂",
        "東",
        "\x00",
        "\ud800",
        "İ",
        "\u2028",
        "<eop>",
    ]
    text = "".join(random.Random(seed).choices(alphabet, k=200))

    offsets = tokenizer.encode(text).offsets

    assert (offsets[:, 0] <= offsets[:, 1]).all()
    assert (np.diff(offsets[:, 0]) >= 0).all()
    assert 0 <= offsets.min() <= offsets.max() <= len(text)


def test_a_long_text_is_whole_however_it_is_cut_into_parts(tokenizer, monkeypatch):
    whole = tokenizer.encode(PROSE)
    monkeypatch.setattr(tokenizer_module, "_PART_CHARACTERS", 97)

    parts = tokenizer.encode(PROSE)

    assert whole.offsets[-1, 1] == len(PROSE.rstrip())
    np.testing.assert_array_equal(parts.ids, whole.ids)
    np.testing.assert_array_equal(parts.offsets, whole.offsets)


def test_a_saved_tokenizer_gives_transformers_our_ids_and_layout(tokenizer, tmp_path):
    text = PROSE[:3000] + " Café ``quoted'' 1,200, then ﬁne"
    tokenizer.save(tmp_path)

    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)(text)["input_ids"]

    assert theirs == [*tokenizer.encode(text).ids, tokenizer.sep_id, tokenizer.cls_id]
    assert load_tokenizer(tmp_path).fingerprint == tokenizer.fingerprint


@pytest.mark.parametrize("unit", ["x", "aGk+/9", "東京。"])
def test_a_text_with_no_spaces_reaches_the_library_in_bounded_parts(tokenizer, monkeypatch, unit):
    monkeypatch.setattr(tokenizer_module, "_PART_CHARACTERS", 100)
    monkeypatch.setattr(tokenizer_module, "_LONGEST_PART", 500)
    text, parts, encode = unit * 2000, [], tokenizer._encode
    monkeypatch.setattr(tokenizer, "_encode", lambda part: parts.append(part) or encode(part))

    tokenizer.encode(text)

    assert "".join(parts) == text
    assert max(map(len, parts)) <= 500
