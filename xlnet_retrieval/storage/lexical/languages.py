"""The languages whose words an index can stem. Nothing heavy is loaded here, for `--help`."""

from xlnet_retrieval.errors import require_choice

DEFAULT_LANGUAGE = "english"
_WITH_STOP_WORDS = {
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "hu": "hungarian",
    "it": "italian",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
}
_WITH_STEMMER_ONLY = {
    "ar": "arabic",
    "el": "greek",
    "ro": "romanian",
    "ta": "tamil",
    "tr": "turkish",
}
# Their own scripts are cut into pairs of characters whatever the language. The Latin words among
# them are mostly English.
_CUT_INTO_PAIRS = {
    "ja": "japanese",
    "km": "khmer",
    "ko": "korean",
    "lo": "lao",
    "my": "burmese",
    "th": "thai",
    "zh": "chinese",
}
_BY_CODE = _WITH_STOP_WORDS | _WITH_STEMMER_ONLY | _CUT_INTO_PAIRS
LANGUAGES = (*sorted(_BY_CODE.values()), "none")


def language_named(name: str) -> str:
    """Find a language by its English name or two-letter code, in any letter case.

    >>> language_named("DE")
    'german'
    """
    spelled = str(name).lower()
    language = _BY_CODE.get(spelled, spelled)
    if language not in LANGUAGES:
        require_choice("language", name, LANGUAGES)
    return language


def code_of(language: str) -> str | None:
    return next((code for code, name in _BY_CODE.items() if name == language), None)


def has_stop_words(language: str) -> bool:
    return language in _WITH_STOP_WORDS.values()


def has_decimal_comma(language: str) -> bool:
    return language not in ("english", "arabic", "tamil", "none", *_CUT_INTO_PAIRS.values())


def stemmer_of(language: str) -> str | None:
    if language in _CUT_INTO_PAIRS.values():
        return "english"
    return None if language == "none" else language
