from types import SimpleNamespace

import pytest

from xlnet_retrieval import ConfigError, Document, Index
from xlnet_retrieval.search.query import Query

TEXTS = {
    "zh": "灯塔的守护人每天晚上点亮灯光。我的猫在睡觉。",
    "ja": "東京タワーは港区にある電波塔です。ｺｰﾋｰを飲みながらPython3で書きました。",
    "ko": "도서관에서 책을 읽었습니다.",
    "hi": "पुस्तकालय में किताबें हैं",
    "de": "Die Häuser der alten Stadt",
}


def found(index, query):
    return [hit.id for hit in index.search(query, mode="bm25")]


@pytest.mark.parametrize("language", [None, "ja"])
def test_text_without_spaces_is_searchable_in_any_language(folder, tiny_encoder, language):
    with Index.create(folder, tiny_encoder, language=language) as index:
        index.add(Document(name, text) for name, text in TEXTS.items())

        for name, queries in {
            "zh": ["灯塔", "守护人", "猫", "谁点亮灯光？"],
            "ja": ["東京", "タワー", "コーヒー", "電波塔", "python3"],
            "ko": ["도서관", "책"],
            "hi": ["किताबें"],
        }.items():
            assert [found(index, query)[0] for query in queries] == [name] * len(queries)
        assert [hit.id for hit in index.search(phrase="電波塔で")] == ["ja"]
        assert index.highlight("東京タワー", TEXTS["ja"]) == [(0, 5)]


def test_the_language_can_change_without_encoding(index, folder, encoded):
    index.add([Document("de", TEXTS["de"])])
    assert (found(index, "Haus"), found(index, "der")) == ([], ["de"])

    Index.create(folder, language="German").close()

    assert (found(index, "Haus"), found(index, "der"), encoded) == (["de"], [], ["de"])
    with Index.create(folder) as reopened:
        assert reopened.info()["language"] == "german"


def test_an_unknown_language_is_refused_with_the_choices(folder):
    with pytest.raises(ConfigError, match=r"'klingon'.*french"):
        Index.create(folder, language="klingon")
    assert not folder.exists()


@pytest.mark.parametrize(
    "texts",
    [
        ["灯塔的守护人点亮灯光。", "我的猫在灯下睡觉。", "守门人的猫。", "渡轮停航了。"],
        ["Смотритель зажёг маяк.", "Кот спит у маяка.", "Кот и смотритель.", "Паром стоит."],
    ],
    ids=["chinese", "russian"],
)
def test_a_query_that_the_model_cannot_read_is_ranked_by_its_words(
    folder, ranking_encoder, caplog, texts
):
    with Index.create(folder, ranking_encoder) as index:
        index.add(Document(str(n), text) for n, text in enumerate(texts))
        index.search("a naïve question on α decay")
        assert "multilingual" not in caplog.text

        for query in (text[:-3] for text in texts):
            expected = found(index, query)
            for mode in ("knrm", "hybrid"):
                hits = index.search(query, mode=mode)
                assert [hit.id for hit in hits][: len(expected)] == expected
                explained = index.explain(query, hits[0].id, mode=mode)
                assert explained.score == pytest.approx(hits[0].score)
        assert caplog.text.count("multilingual model") == 1


def test_trust_follows_the_vocabulary_and_not_the_language():
    class Vocabulary:
        def __init__(self, words):
            self.pieces = words.split

    def trust(vocabulary, text):
        bundle = SimpleNamespace(passage_ranker=None, confidence=None)
        engine = SimpleNamespace(tokenizer=Vocabulary(vocabulary), bundle=bundle)
        return Query.read_by(engine, text, "none", None).trust

    english = "a b c d e f g h i j k l 灯"
    assert trust(english, "灯塔") == trust("a 灯 塔", "маяк") == 0
    assert trust("a 灯 塔", "灯塔") == trust(english, "3.11") == 1
    assert 0 < trust(english, "lighthouse 灯塔") < 1
