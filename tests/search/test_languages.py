import pytest

from xlnet_retrieval import ConfigError, Document, Index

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
