"""The rankers that an index holds: its model's, and one trained on the user's judgments."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from xlnet_retrieval.errors import require_known_version
from xlnet_retrieval.ranking import passages
from xlnet_retrieval.ranking.passages import PassageWeights
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.text import composed

_TRAINING_VERSION = 1


def query_key(text: str) -> str:
    """A hash of a query's words: the same under any id, and it does not give the query away."""
    words = " ".join(composed(text).casefold().split())
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


def default_ranker(snapshot: Snapshot) -> RankerWeights | None:
    stored = snapshot.setting(Setting.RANKER)
    return _weights(stored).with_feedback() if stored else None


def current_ranker(snapshot: Snapshot) -> RankerWeights | None:
    stored = snapshot.setting(Setting.TRAINED_RANKER)
    return _weights(stored) if stored else default_ranker(snapshot)


def trained_passage_ranker(snapshot: Snapshot) -> PassageWeights | None:
    stored = snapshot.setting(Setting.PASSAGE_RANKER)
    return passages.weights_from_json(stored, "the index's passage ranker") if stored else None


def trained_on(snapshot: Snapshot, queries: Mapping[str, str]) -> list[str]:
    """The ids of those queries that the index's ranker was trained on."""
    training = Training.read(snapshot)
    return [name for name, text in queries.items() if training.blind_to(text)]


def _weights(stored: dict) -> RankerWeights:
    return RankerWeights.from_json(stored, "the index's ranker")


@dataclass(frozen=True)
class Training:
    """The folds of a ranker's training, kept so that a later one is compared on unseen queries."""

    folds: Sequence[RankerWeights]
    held_out_in: dict[str, int]  # each query's fold, by `query_key`

    @classmethod
    def read(cls, snapshot: Snapshot) -> Self:
        if not (stored := snapshot.setting(Setting.RANKER_TRAINING)):
            return cls([], {})
        version = stored.get("format_version", 1)
        require_known_version("the index's ranker", version, _TRAINING_VERSION)
        return cls(list(map(_weights, stored["folds"])), stored["held_out_in"])

    def blind_to(self, query: str) -> RankerWeights | None:
        """If the query was trained on, the fold's ranker that did not see it."""
        fold = self.held_out_in.get(query_key(query))
        return None if fold is None else self.folds[fold]

    def store(self, transaction: Transaction, ranker: RankerWeights) -> None:
        folds = [weights.to_json() for weights in self.folds]
        transaction.set(Setting.TRAINED_RANKER, ranker.to_json())
        transaction.set(
            Setting.RANKER_TRAINING,
            {"format_version": _TRAINING_VERSION, "folds": folds, "held_out_in": self.held_out_in},
        )
