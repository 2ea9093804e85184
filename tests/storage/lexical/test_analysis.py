import re
from unicodedata import normalize

import pytest
import Stemmer
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_retrieval.storage.lexical.analysis import (
    matching_spans,
    normalise,
    query_words,
    words,
)
from xlnet_retrieval.storage.lexical.languages import LANGUAGES
from xlnet_retrieval.storage.lexical.phrases import Phrase

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
PARTS = "the Kites I İz ﬁne é e\u0301 ß ΟΔΟΣ οδος 東 京 の ガ カ\u3099 ｶﾞ ー 한 한 कि क्"
PARTS += " 7 3.11 ７．２ . ++ # -- getUser XR ™ 🙂 - _ 。 \xad"
PARTS += " ,250 1 March 2024 two IT will U.S. e-"
PARTS += " น้ำ นํ้า แมว เ ม า ้ ๆ ๒ ນ້ຳ ខ្មែរ ្ မြန်"
TEXTS = st.lists(st.sampled_from([*PARTS.split(), " ", " ", "\n"]), max_size=12).map("".join)
SOME_LANGUAGES = st.sampled_from(["english", "french", "greek", "turkish", "japanese", "none"])


def terms(text, language="english"):
    return [word.term for word in words(text, language)]


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("french", "chevaux", "cheval"),
        ("french", "Écoles", "ecole"),
        ("german", "Häuser", "Haus"),
        ("spanish", "canciones", "canción"),
        ("russian", "книгами", "Книга"),
        ("turkish", "KİTAPLAR", "kitap"),
        ("turkish", "IŞIKLAR", "ışık"),
        ("greek", "άνθρωπος", "άνθρωποι"),
        ("arabic", "الكتاب", "كتاب"),
        ("tamil", "வீடுகள்", "வீடு"),
    ],
)
def test_forms_of_a_word_meet_where_snowball_says_they_do(language, one, other):
    assert terms(one, language) == terms(other, language) != []
    assert terms(one, "none") != terms(other, "none")
    if language in ("german", "spanish", "russian", "greek", "arabic", "tamil"):
        assert len(set(Stemmer.Stemmer(language).stemWords([one.lower(), other.lower()]))) == 1


def test_every_language_has_an_analyzer_and_its_own_stop_words():
    assert all(terms("7", language) == ["7"] for language in LANGUAGES)
    assert terms("für the", "german") == ["the"]
    assert terms("für the") == ["fur"]


@pytest.mark.parametrize(
    ("typeset", "typed"), [("Acme™", "acme"), ("light\xadhouse", "lighthouse"), ("İzmir", "izmir")]
)
def test_typeset_words_match_typed_ones(typeset, typed):
    assert normalise(typeset).split() == terms(typeset) == terms(typed)


@pytest.mark.parametrize("language", ["english", "thai", "none"])
@pytest.mark.parametrize(
    ("word", "holder", "other"),
    [
        ("ข้าว", "แมวกินข้าวทุกวัน", "เขาอ่านข่าวทุกวัน"),  # rice and news differ by a tone
        ("น้ำ", "แม่นํ้าสายยาว", "เขานำทาง"),
        ("แมว", "ฉันมีเเมวสองตัว", "ฉันมีหมาสองตัว"),
        ("ເຂົ້າ", "ຂ້ອຍກິນເຂົ້າແລ້ວ", "ຂ້ອຍໄປຕະຫຼາດ"),
        ("ខ្មែរ", "ខ្ញុំរៀនភាសាខ្មែរនៅសាលា", "ខ្ញុំទៅផ្សារ"),
        ("မြန်မာ", "ကျွန်တော်မြန်မာစကားပြောတယ်", "ထမင်းစားတယ်"),
    ],
)
def test_a_word_is_found_inside_a_sentence_with_no_spaces(language, word, holder, other):
    wanted = {each.term for each in query_words(word, language)}

    assert wanted and wanted <= set(normalise(holder, language).split())
    assert not wanted & set(terms(other, language))
    ((start, end),) = matching_spans(word, holder, language)
    assert terms(holder[start:end], language) == terms(word, language)


@quick
@given(TEXTS, SOME_LANGUAGES)
def test_a_query_has_the_terms_that_the_same_text_is_indexed_under(text, language):
    indexed = sorted(normalise(text, language).split())

    assert sorted(terms(text, language)) == indexed
    assert {word.term for word in query_words(text, language)} <= set(indexed)
    assert sorted(terms(normalize("NFD", text), language)) == indexed


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("red kite", "A RED\r\n\t kite.", "RED\r\n\t kite"),
        ("red kite", "red kites, bored kite, red, kite", None),
        ("a a b", "aa a b a a b", "a a b"),
        ("sea-wall", "sea-\n wall", "sea-\n wall"),
        ("don't", "İ ﬁ don’t", "don’t"),
        ("fine café", "… " * 300 + "ﬁne\xa0cafe\u0301!", "ﬁne\xa0cafe\u0301"),
        ("cafe", "cafe\u0301", None),
        ("c++ (net", "in C++ (net) or C (net)", "C++ (net"),
        ("100% _x", "100 ax", None),
        (".*", "anything", None),
        ("東京タワー", "あの東京\nタワーは", "東京\nタワー"),
        ("python", "私はPythonで", "Python"),
        ("กินข้าว", "แมวกิน\nข้าวแล้ว", "กิน\nข้าว"),
        ("ที่", "อยู่ที่Pythonนี้", "ที่"),
        ("python", "อยู่ที่Pythonนี้", "Python"),
        ("ปล", "กินปลา", None),
        ("มว", "แมว", None),
    ],
)
def test_a_phrase_is_its_exact_words(phrase, text, found):
    compiled = Phrase(phrase, "english")

    assert [text[start:end] for start, end in compiled.spans(text)] == [found] * bool(found)
    assert compiled.is_in(text) == bool(found)


@quick
@given(TEXTS, TEXTS, TEXTS, SOME_LANGUAGES)
def test_narrowing_by_terms_never_loses_a_text_with_the_phrase(before, phrase, after, language):
    compiled, text = Phrase(phrase, language), before + phrase + after

    if compiled.is_in(text):
        assert compiled.terms() <= set(normalise(text, language).split())
        assert all(compiled.is_in(text[start:end]) for start, end in compiled.spans(text))
    if re.search(r"\w", phrase):
        assert compiled.is_in(f"{before} {phrase} {after}")


def test_a_lone_tatweel_is_no_term_of_a_query_or_of_a_text():
    text = "الماء ـــ البحر"

    assert [word.term for word in words(text, "arabic")] == normalise(text, "arabic").split() != []
