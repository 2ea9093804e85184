"""Limits on input. The defaults are far above real use, and keep memory bounded."""

from dataclasses import dataclass

from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.errors import ConfigError, InputError, require_integer

DOCUMENT_SIZE = 100_000_000
UNPACKED_SIZE = 200_000_000
UNPACKED_RATIO = 100  # text packs about 4 to 1, and no gzip file better than 1,032 to 1
GROWTH_RATIO = 50  # of text to its markup, where spans, repeats or macros multiply it
GROWTH_SIZE = 1_000_000  # characters, which any markup may grow to
TAG_COST = 40  # bytes that a tag counts for when unpacked, since it is slow to parse
JSON_DEPTH = 100
PARSE_TIMEOUT = 60  # seconds; a page takes milliseconds, or some seconds with OCR
MOST_JSON_DEPTH = 500  # Python's own parser gives up a little below 1,000


@dataclass(frozen=True, slots=True)
class Limits:
    document_size: int = DOCUMENT_SIZE
    unpacked_size: int | None = None  # None lets a large archive unpack in proportion
    json_depth: int = JSON_DEPTH
    parse_timeout: int = PARSE_TIMEOUT

    def __post_init__(self) -> None:
        require_integer("max_document_size", self.document_size, 1)
        if self.unpacked_size is not None:
            require_integer("max_unpacked_size", self.unpacked_size, 1)
        require_integer("max_json_depth", self.json_depth, 1)
        require_integer("parse_timeout", self.parse_timeout, 1)
        if self.json_depth > MOST_JSON_DEPTH:
            raise ConfigError(f"max_json_depth is {self.json_depth}; use {MOST_JSON_DEPTH} or less")

    def check_document(self, size: int, place: Where) -> None:
        if size > self.document_size:
            raise self.too_large(place)

    def too_large(self, place: Where) -> InputError:
        return input_error(
            place,
            f"this is larger than {_spelled(self.document_size)}, the limit for one "
            "document. Split it, or raise --max-document-size",
        )

    def unpacked_limit(self, packed: int) -> int:
        return self.unpacked_size or max(UNPACKED_SIZE, UNPACKED_RATIO * packed)

    def check_unpacked(self, size: int, packed: int, place: Where) -> None:
        if size > (limit := self.unpacked_limit(packed)):
            raise input_error(
                place,
                f"this unpacks to more than {_spelled(limit)}, the limit. "
                "If you trust it, raise --max-unpacked-size",
            )

    def too_slow(self, place: Where) -> InputError:
        return input_error(
            place,
            f"its parser made no progress for {self.parse_timeout:,} s, the limit. "
            "Export it again, or raise --parse-timeout",
        )

    def too_deep(self, place: Where) -> InputError:
        return input_error(
            place,
            f"the JSON is nested more than {self.json_depth} deep, the limit. "
            "Flatten it, or raise --max-json-depth",
        )


def unpacked_cost(markup: bytes) -> int:
    """Count how much some XML or HTML uses of the limit on unpacking."""
    return len(markup) + TAG_COST * (markup.count(b"<") - markup.count(b"</"))


@dataclass
class Growth:
    """Counts the text that some markup expands to, and refuses far more than the markup's size."""

    markup_size: int
    place: Where
    size: int = 0

    def add(self, size: int) -> None:
        self.size += size
        if self.size > max(GROWTH_SIZE, GROWTH_RATIO * self.markup_size):
            raise input_error(
                self.place,
                f"its merged cells, repeats or macros make a text over {GROWTH_RATIO} times its "
                "own size, the limit. Save it as plain text",
            )


def _spelled(size: int) -> str:
    return f"{size / 1e6:,.4g} MB" if 1e6 <= size < 1e9 else f"{size:,} bytes"
