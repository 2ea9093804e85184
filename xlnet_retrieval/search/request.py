"""What a search asks for, apart from its query. Bad options are refused before a model loads."""

from dataclasses import dataclass
from numbers import Real

from xlnet_retrieval.errors import ConfigError, require_choice, require_integer
from xlnet_retrieval.options import MODES, RERANK_DEPTH
from xlnet_retrieval.search.selection import Selection


@dataclass(frozen=True, kw_only=True)
class Request:
    k: int | None
    selection: Selection
    passages: int
    context: int
    min_similarity: float | None
    mode: str = "dense"
    rerank_depth: int = RERANK_DEPTH

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, MODES)
        require_integer("k", 1 if self.k is None else self.k, 1)
        require_integer("passages", self.passages, 0)
        require_integer("context", self.context, 0)
        require_integer("rerank_depth", self.rerank_depth, 1)
        least = self.min_similarity
        is_number = isinstance(least, Real) and not isinstance(least, bool)
        if least is not None and not (is_number and -1 <= least <= 1):
            raise ConfigError(f"min_similarity is {least!r}; use a cosine from -1 to 1")

    @property
    def needs_vectors(self) -> bool:
        return self.mode != "bm25" or self.min_similarity is not None

    def lists(self, query: str) -> bool:
        """Whether hits are listed with no query to rank them."""
        if query.strip() or self.min_similarity is not None:
            return False
        return self.k is None or bool(self.selection.phrases)
