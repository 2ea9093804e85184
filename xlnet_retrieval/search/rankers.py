"""The rankers that an index holds: its model's, and one trained on the user's judgments."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.text import composed

_DEFAULT, _TRAINED, _TRAINING = "ranker", "trained_ranker", "ranker_training"
_TRAINING_VERSION = 1


def query_key(text: str) -> str:
    """The same for a query under any id, and an index does not give away what was asked."""
    words = " ".join(composed(text).casefold().split())
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


def default_ranker(snapshot: Snapshot) -> RankerWeights | None:
    stored = snapshot.setting(_DEFAULT)
    return _weights(stored) if stored else None


def current_ranker(snapshot: Snapshot) -> RankerWeights | None:
    stored = snapshot.setting(_TRAINED)
    return _weights(stored) if stored else default_ranker(snapshot)


def _weights(stored: dict) -> RankerWeights:
    try:
        return RankerWeights.from_json(stored)
    except ValueError as error:
        raise StorageError(f"the index cannot be searched in mode knrm: {error}") from error


@dataclass(frozen=True)
class Training:
    """Each fold's ranker is kept, so that a later training is compared on queries it never saw."""

    folds: Sequence[RankerWeights]
    held_out_in: dict[str, int]  # each query's fold, by `query_key`

    @classmethod
    def read(cls, snapshot: Snapshot) -> Self:
        if not (stored := snapshot.setting(_TRAINING)):
            return cls([], {})
        if stored.get("format_version", 1) > _TRAINING_VERSION:
            raise StorageError(
                "the index's ranker was trained by a newer xlnet-retrieval. Upgrade to read it."
            )
        return cls(list(map(_weights, stored["folds"])), stored["held_out_in"])

    def blind_to(self, query: str) -> RankerWeights | None:
        """If the query was trained on, the fold's ranker that did not see it."""
        fold = self.held_out_in.get(query_key(query))
        return None if fold is None else self.folds[fold]

    def store(self, transaction: Transaction, ranker: RankerWeights) -> None:
        folds = [weights.to_json() for weights in self.folds]
        transaction.set(_TRAINED, ranker.to_json())
        transaction.set(
            _TRAINING,
            {"format_version": _TRAINING_VERSION, "folds": folds, "held_out_in": self.held_out_in},
        )
