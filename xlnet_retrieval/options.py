"""What a search can be asked for. The command, the routes and the adapters all read it here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self

from xlnet_retrieval.errors import ConfigError, InputError, require_choice, require_integer
from xlnet_retrieval.text import composed, well_formed

MODES = ("bm25", "dense", "hybrid", "knrm")
UNITS = ("document", "passage")
RERANK_DEPTH = 20
QUERY_BATCH = 64  # encoded together, and searched in one snapshot
MAX_QUERY_LENGTH = 250_000  # characters
MAX_FILTER_DEPTH = 32


def _option(default: Any, help: str, least: int | None = None) -> Any:
    return field(default=default, metadata={"help": help, "least": least})


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """A search's options, checked. Each field's metadata has its `help` and its `least` value."""

    k: int | None = _option(10, "Hits to return.", 1)
    where: str | None = _option(None, "A filter, such as: year >= 2020")
    phrase: tuple[str, ...] = _option((), "Keep only documents that hold these exact words.")
    among: tuple[str, ...] | None = _option(None, "Keep only the documents with these ids.")
    mode: str = _option("knrm", "Words, vectors, both, or both and then the ranker.")
    passages: int = _option(3, "The most passages for each hit.", 0)
    context: int = _option(0, "Widen each passage by this many characters each way.", 0)
    min_similarity: float | None = _option(
        None, "Keep only documents whose best passage has at least this cosine."
    )
    rerank_depth: int = _option(RERANK_DEPTH, "Documents that the KNRM ranker scores.", 1)
    max_query_length: int = _option(
        MAX_QUERY_LENGTH, "The most characters in a query or a phrase.", 1
    )
    max_filter_depth: int = _option(MAX_FILTER_DEPTH, "How deep a filter's parentheses may nest.")
    unit: str = _option("document", "A hit for each document, or for each passage.")
    budget: int | None = _option(None, "The most tokens that the passages may have in all.", 1)
    min_confidence: float | None = _option(
        None, "Keep only passages with at least this chance of answering."
    )
    keep_duplicates: bool = _option(False, "Give a passage again for each document that has it.")
    reranker: str | None = _option(None, "A cross-encoder that reorders the best passages.")

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the options from a call's arguments, and ignore its other arguments."""
        return cls(**{name: arguments[name] for name in OPTIONS if name in arguments})

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, MODES)
        require_choice("unit", self.unit, UNITS)
        for name, option in OPTIONS.items():
            value, least = getattr(self, name), option.metadata["least"]
            if least is not None and (value is not None or "None" not in str(option.type)):
                require_integer(name, value, least)
        _require_up_to_one("min_similarity", self.min_similarity, "a cosine", -1)
        _require_up_to_one("min_confidence", self.min_confidence, "a chance", 0)
        if self.min_confidence is not None and self.mode == "bm25":
            raise ConfigError(
                "mode bm25 gives passages no confidence; leave out min_confidence, or use another "
                "mode",
                param="min_confidence",
            )
        if self.reranker is not None and not (isinstance(self.reranker, str) and self.reranker):
            raise ConfigError(
                f"reranker is {self.reranker!r}; give a cross-encoder's hub name or folder, as a "
                "string",
                param="reranker",
            )
        object.__setattr__(self, "phrase", self._checked_phrases(self.phrase))
        if self.among is not None:
            object.__setattr__(self, "among", checked_ids(self.among))

    def _checked_phrases(self, given: object) -> tuple[str, ...]:
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            given = () if given is None else [given]
        phrases = tuple(checked_text("phrase", text, self.max_query_length) for text in given)
        if not all(text.strip() for text in phrases):
            raise InputError(
                "the phrase is empty; give the words that a document must hold", param="phrase"
            )
        return phrases

    @property
    def needs_vectors(self) -> bool:
        return self.mode != "bm25" or self.min_similarity is not None

    def lists(self, query: str) -> bool:
        """Whether a search only lists what passes the filters, with no query to rank by."""
        if query.strip() or (self.min_similarity, self.min_confidence) != (None, None):
            return False
        return self.k is None or bool(self.phrase)

    def checked_query(self, query: object) -> str:
        """The query with its accents composed. Only a listing's may be empty."""
        text = checked_text("query", query, self.max_query_length)
        if not text.strip() and not self.lists(text):
            raise InputError("the query is empty; give some words to search for", param="query")
        return text


OPTIONS = {option.name: option for option in fields(SearchOptions)}


def _require_up_to_one(name: str, value: Any, what: str, least: int) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and least <= value <= 1):
        raise ConfigError(f"{name} is {value!r}; use {what} from {least} to 1", param=name)


def checked_text(name: str, text: object, max_length: int) -> str:
    """A query or a phrase with its accents composed, as the readers give documents."""
    if not isinstance(text, str):
        raise InputError(f"the {name} is {type(text).__name__}; give it as a string", param=name)
    if len(text) > max_length:
        raise InputError(
            f"the {name} has {len(text):,} characters, and the limit is {max_length:,}. "
            "Shorten it, or raise --max-query-length",
            param=name,
        )
    return composed(text)


def refuse_keyed(name: str, texts: object) -> None:
    """Refuse a mapping or a table where texts belong. Iterating would give its keys or columns."""
    if isinstance(texts, Mapping):
        remedy = "give a list of strings, such as list(mapping.values())"
    elif hasattr(type(texts), "columns"):
        remedy = 'give the one column that holds the texts, such as table["text"]'
    else:
        return
    raise InputError(f"{name} is {type(texts).__name__}; {remedy}", param=name)


def checked_ids(values: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(map(checked_id, [values] if isinstance(values, str) else values))


def checked_id(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"the id {value!r} is {type(value).__name__}; ids are strings", param="id")
    return well_formed(value)
