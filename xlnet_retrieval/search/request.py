"""What every shard is asked for one query. D model width."""

from dataclasses import dataclass, field
from itertools import count

import numpy as np

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.lexical.bm25 import Statistics


@dataclass(frozen=True)
class Request:
    query: Query
    options: SearchOptions
    statistics: Statistics | None = None  # of all the shards, or None where there is only one
    has_pending: bool = False  # whether any shard has documents that are not encoded yet
    example: np.ndarray | None = None  # (D,) the vector of the document that hits are to be like
    lists: bool = False  # whether every document that passes the filters is a hit
    # By this a shard knows a copy of the request, and reuses its work from the round before.
    key: int = field(default_factory=count().__next__)

    @property
    def vector(self) -> np.ndarray:
        return self.query.encoded.vector if self.example is None else self.example

    @property
    def by_meaning(self) -> bool:
        """Whether the model has a say in the ranking, and in the choice of passages."""
        mode = self.options.mode
        return mode == "dense" or (mode != "bm25" and self.query.trust > 0)
