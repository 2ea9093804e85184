import random

import numpy as np
import pytest
import tokenizers
from tiny_models import PROSE, write_wordpiece

from xlnet_retrieval.model import distinct_words
from xlnet_retrieval.model import tokenizer as tokenizer_module
from xlnet_retrieval.model.tokenizer import load_tokenizer

ODD = [*"ab  ,.\n\t'", " the ", "ﬁ", "…", "\u0301", "🙂", "東", "\x00", "İ", "Σ", "\xa0", "x" * 120]


@pytest.fixture
def wordpiece(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer_module, "_LEAST_SPACES", 0)
    write_wordpiece(tmp_path)
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    library.no_truncation()
    library.no_padding()
    return library


def assert_as_the_library(tokenizer, library, text):
    ours, theirs = tokenizer.encode(text), library.encode(text)
    assert ours.ids.tolist() == theirs.ids
    assert np.array_equal(ours.offsets, np.reshape(theirs.offsets, (-1, 2)))


@pytest.mark.parametrize("kept", [0, 1000, 10**6])
def test_ids_and_offsets_are_the_library_s_whatever_came_before(
    wordpiece, tmp_path, monkeypatch, kept
):
    monkeypatch.setattr(distinct_words, "MOST_CHARACTERS", kept)
    tokenizer, rng = load_tokenizer(tmp_path), random.Random(0)
    odd = ["".join(rng.choices(ODD, k=80)) for _ in range(30)]
    for text in (" ", "\x00", PROSE, *odd, PROSE, *odd):
        assert_as_the_library(tokenizer, wordpiece, text)


def test_a_token_that_holds_a_space_is_still_found(wordpiece, tmp_path):
    wordpiece.add_tokens(["the pump"])
    wordpiece.save(str(tmp_path / "tokenizer.json"))

    assert_as_the_library(load_tokenizer(tmp_path), wordpiece, "the tide and the pump")
