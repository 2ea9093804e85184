"""The values that all modules share: documents, encodings, rankers' weights and hits.

P passages, T tokens, D model width, C code bits.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.errors import InputError, RetrievalError, StorageError, require_known_version
from xlnet_retrieval.text import well_formed

if TYPE_CHECKING:  # `--help` imports this module, and must not wait for numpy
    import numpy as np

CODE_BITS = 128
CODE_BYTES = CODE_BITS // 8
RANKER_VERSION = 1
PLAIN_PREFIX = "exact_kernel_"


@dataclass(frozen=True)
class Section:
    """A heading, and the offset in the document's text at which it stands. Level 1 is the highest.

    A section runs to the next heading of any level.
    """

    start: int
    level: int
    heading: str


@dataclass(frozen=True)
class Document:
    """A text to index. Metadata is anything that JSON can hold.

    `source` names the file that the document came from. A document with a source never replaces
    one from another source. `page_starts` holds the offset in `text` at which each page begins,
    where there are pages, and `line_starts` that of each line of the source file, where it has
    lines. `sections` holds its headings in order: no passage crosses one.
    """

    id: str
    text: str
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    source: str = field(default="", compare=False)
    page_starts: tuple[int, ...] = ()
    sections: Sequence[Section] = ()
    line_starts: tuple[int, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("id", "text", "title", "source"):
            value = getattr(self, name)
            if not isinstance(value, str):
                raise InputError(
                    f"document {self.id!r}: {name} is {type(value).__name__}; give it as a string"
                )
            object.__setattr__(self, name, well_formed(value))
        if not self.id:
            raise InputError("a document's id is empty; give each document an id")
        if not isinstance(self.metadata, dict):
            raise InputError(
                f"document {self.id!r}: metadata is {type(self.metadata).__name__}; give a dict"
            )
        object.__setattr__(self, "page_starts", self._checked_starts("page"))
        object.__setattr__(self, "line_starts", self._checked_starts("line"))
        object.__setattr__(self, "sections", self._checked_sections())

    def _checked_starts(self, unit: str) -> tuple[int, ...]:
        try:
            starts = list(map(operator.index, getattr(self, f"{unit}_starts")))
        except TypeError:
            starts = [-1]
        if starts and (starts != sorted(starts) or starts[0] != 0 or starts[-1] > len(self.text)):
            raise InputError(
                f"document {self.id!r}: {unit}_starts does not fit the text; "
                f"give the offset of each {unit} in order, beginning with 0",
                param=f"{unit}_starts",
            )
        return tuple(starts)

    def _checked_sections(self) -> tuple[Section, ...]:
        try:
            sections = tuple(
                Section(operator.index(s.start), operator.index(s.level), well_formed(s.heading))
                for s in self.sections
            )
        except (TypeError, AttributeError):
            sections = (Section(-1, 0, ""),)
        starts = [0, *(section.start for section in sections), len(self.text)]
        if starts != sorted(starts) or any(section.level < 1 for section in sections):
            raise InputError(
                f"document {self.id!r}: sections do not fit the text; give Section(start, level, "
                "heading) objects in order of their offsets, with levels from 1",
                param="sections",
            )
        return sections


def is_blank(document: Document) -> bool:
    return not document.text.strip() and not document.title.strip()


@dataclass(frozen=True)
class Passage:
    """The part `text[start:end]` of a document's text.

    `page` and `line` count from 1, and are None where the source has no pages or lines. `section`
    holds the headings above the passage, the highest first.

    `confidence` is the chance that it answers the query. It is None in mode `bm25`, from `similar`,
    and while the document is pending.
    `prompt_text` is the text after its title, headings and table's header, to be read alone.
    `copies` has the ids of other documents in which the search found the same passage.
    """

    start: int
    end: int
    text: str
    score: float
    page: int | None = None
    section: tuple[str, ...] = ()
    line: int | None = None
    confidence: float | None = None
    prompt_text: str = ""
    copies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hit:
    """A found document with its best passages, best first. Scores compare within one query.

    `source` is the absolute path or the URL that the document was read from, if it has one.
    `index` is the folder that holds it, as it was named, where several were opened as one.
    `corrections` maps each word of the query that was taken for a typo to what was searched for.
    """

    id: str
    score: float
    title: str
    metadata: dict[str, Any]
    passages: list[Passage]
    source: str | None = None
    index: str | None = None
    corrections: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FieldValue:
    """A value of a metadata field, the number of documents that have it, and a filter for them."""

    value: str | int | float | bool
    count: int
    where: str


@dataclass
class AddSummary:
    """What `Index.add` did."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0  # the same title, text and sections; new metadata is still stored
    empty: list[str] = field(default_factory=list)  # ids with no text, which are not kept
    repeated: list[str] = field(default_factory=list)  # ids given again; the later one is kept
    clashes: list[str] = field(default_factory=list)  # a message for each document left out
    removed: list[str] = field(default_factory=list)  # ids that were pruned, or are empty now
    renamed: list[str] = field(default_factory=list)  # new ids that gained their root's name
    gone: list[str] = field(default_factory=list)  # ids kept though their file or record has gone


@dataclass(frozen=True)
class Encoded:
    """A document's encoding, in the form that is stored."""

    vector: "np.ndarray"  # (D,) int8, of the whole document
    offsets: "np.ndarray"  # (P, 2) code points of the text
    vectors: "np.ndarray"  # (P, D) int8
    codes: list[bytes]  # CODE_BYTES for each token of each passage

    @property
    def tokens(self) -> int:
        return sum(map(len, self.codes)) // CODE_BYTES


@dataclass(frozen=True)
class EncodedQuery:
    """A query's encoding, as search and the rankers read it."""

    vector: "np.ndarray"  # (D,) unit length
    offsets: "np.ndarray"  # (T, 2) code points of the query
    tokens: "np.ndarray"  # (T, C) projected, but not reduced to signs


@dataclass(frozen=True)
class RankerWeights:
    """Each feature's weight for short queries and for long ones. Other lengths lie between.

    Weights go by name, so a feature that is added later leaves an older ranker's scores alone.
    """

    features: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, names: Sequence[str], matrix: "np.ndarray") -> Self:
        """Name the rows of a (features, 2) matrix."""
        pairs = matrix.astype(float).round(5).tolist()
        return cls({name: (short, long) for name, (short, long) in zip(names, pairs, strict=True)})

    def matrix(self, names: Sequence[str]) -> "np.ndarray":
        """The (features, 2) weights of `names`. An unknown feature weighs nothing."""
        import numpy as np

        return np.array([self.features.get(name, (0.0, 0.0)) for name in names])

    def with_feedback(self) -> Self:
        """A model's ranker, with the usual weight for feedback if it was fitted without any."""
        return self if self.is_plain else type(self)({"feedback": (0.5, 0.5)} | self.features)

    @property
    def is_plain(self) -> bool:
        """Whether it is the paper's K-NRM, which scores exact token vectors."""
        return any(name.startswith(PLAIN_PREFIX) for name in self.features)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": RANKER_VERSION, "features": self.features}

    @classmethod
    def from_json(
        cls,
        values: dict[str, Any],
        what: str = "the ranker",
        kind: type[RetrievalError] = StorageError,
    ) -> Self:
        """Read stored weights. Bad ones raise `kind`, with `what` as their name."""
        require_known_version(what, values["format_version"], RANKER_VERSION, kind)
        features = {name: (float(a), float(b)) for name, (a, b) in values["features"].items()}
        if not all(math.isfinite(weight) for pair in features.values() for weight in pair):
            raise kind(f"{what} is damaged: it has a weight that is not finite")
        return cls(features)
