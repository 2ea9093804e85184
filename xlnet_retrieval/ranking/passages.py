"""The passage ranker: which passage of one document answers a query.

As in KNRM, each query token is matched against each passage's tokens, and the matches are pooled.
A learned gate weighs the query's tokens by what they tell within this document: one that the
opening or most other passages match says little about which passage answers.

Q query tokens, P passages, B documents, C code bits, H hidden units.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xlnet_retrieval.errors import require_known_version
from xlnet_retrieval.ranking.passage_matches import pooled_matches, word_matches
from xlnet_retrieval.records import CODE_BYTES

TOKEN_FEATURES = (
    "idf",
    "stop_word",
    "number",
    "opening_match",
    "opening_match_of_neighbours",
    "opening_match_over_best",
    "best_match",
    "mean_match",
    "document_idf",
)
PAIR_FEATURES = (
    "match",
    "match_over_mean",
    "match_below_best",
    "mean_token_match",
    "bigram",
    "kernel",
    "match_before",
    "match_after",
    "in_heading",
    "in_opening",
)
PASSAGE_FEATURES = ("cosine", "bm25", "first", "opening", "length", "heading_matched")
OPENING_PASSAGES = 2  # with the title, they say what the document is

WEIGHTS_FILE = "passage_ranker.json"

PassageWeights = Mapping[str, np.ndarray]

_FORMAT_VERSION = 1  # a change to the features or to `score` needs a new one
_HEADING_MATCH = 0.8  # a heading's word counts as a match in every passage below it
_STRONG_MATCH = 0.55
_USUAL_TOKENS = 48  # in a passage
_NEIGHBOURS = np.arange(-2, 3)  # of a query token, itself included


@dataclass(frozen=True)
class QueryTokens:
    vectors: np.ndarray  # (Q, C) projected
    idf: np.ndarray  # (Q,) of each token's word among all passages, from 0 to 1; 0 for a stop word
    number: np.ndarray  # (Q,) whether it has a digit


@dataclass(frozen=True)
class Evidence:
    """What the ranker is told of some passages of a document. They include its opening."""

    places: np.ndarray  # (P,) ascending, from 0 in the document
    codes: Sequence[bytes]  # none for a pending document
    cosines: np.ndarray  # (P,) with the query, standardised over the document
    bm25: np.ndarray  # (P,) as a share of the document's best
    in_heading: np.ndarray  # (Q, P) 1 if the passage's heading has the word, less for one above
    heading_matched: np.ndarray  # (P,) the share of its heading's words that the query has
    holds: np.ndarray | None = None  # (Q, P) in place of codes: whether it has the token's word


class Features(NamedTuple):
    """Arrays of numpy or torch, which may have one more leading axis for a batch."""

    tokens: Any  # (Q, TOKEN_FEATURES)
    pairs: Any  # (Q, P, PAIR_FEATURES)
    passages: Any  # (P, PASSAGE_FEATURES)


@cache
def default_weights() -> PassageWeights:
    """The weights that `training/passage_ranker.py` fitted, for models with none of their own."""
    stored = Path(__file__).with_name(WEIGHTS_FILE).read_text(encoding="utf-8")
    return weights_from_json(json.loads(stored), "the passage ranker")


def model_weights(stored: Mapping[str, Any] | None) -> PassageWeights:
    """The passage ranker in a model's profile, or else the default one."""
    return weights_from_json(stored, "the model's passage ranker") if stored else default_weights()


def weights_from_json(stored: Mapping[str, Any], what: str) -> PassageWeights:
    require_known_version(what, stored["format_version"], _FORMAT_VERSION)
    return {name: np.array(values, np.float32) for name, values in stored["weights"].items()}


def weights_to_json(weights: PassageWeights) -> dict[str, Any]:
    rounded = {name: values.astype(float).round(4).tolist() for name, values in weights.items()}
    return {"format_version": _FORMAT_VERSION, "weights": rounded}


def features(query: QueryTokens, evidence: Evidence) -> Features:
    return features_of_each(query, [evidence])[0]


def features_of_each(query: QueryTokens, documents: Sequence[Evidence]) -> list[Features]:
    """The features of several documents, whose passages lie end to end while they are computed.

    Either all the documents have codes, or none has.
    """

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(document, field) for document in documents], axis=-1)

    codes = [code for document in documents for code in document.codes]
    counts = np.array([len(document.places) for document in documents])  # (B,)
    firsts, places = counts.cumsum() - counts, joined("places")
    opens = np.zeros(len(places), bool)
    opens[firsts] = True
    own, mean_token, bigram, near = (  # (Q, P)
        pooled_matches(query.vectors, codes, opens) if codes else word_matches(joined("holds"))
    )
    lengths = np.fromiter(map(len, codes), np.int64) // CODE_BYTES if codes else _USUAL_TOKENS

    in_heading = joined("in_heading")
    match = np.maximum(own, _HEADING_MATCH * in_heading)
    mean = np.add.reduceat(own, firsts, axis=1) / counts.astype(np.float32)  # (Q, B)
    best = np.maximum.reduceat(match, firsts, axis=1)
    over_mean, below_best = match - mean.repeat(counts, axis=1), match - best.repeat(counts, axis=1)
    follows = ((np.diff(places) == 1) & ~opens[1:]).astype(np.float32)
    before, after = np.zeros_like(match), np.zeros_like(match)
    before[:, 1:] = over_mean[:, :-1] * follows
    after[:, :-1] = over_mean[:, 1:] * follows
    kernel = np.log1p(near)
    in_opening = np.broadcast_to(places < OPENING_PASSAGES, match.shape)
    by_pair = (match, over_mean, below_best, mean_token, bigram, kernel, before, after)
    # The features' axis is last in name only: `score` reads them fastest as they lie.
    pairs = np.stack([*by_pair, in_heading, in_opening], axis=1, dtype=np.float32).swapaxes(1, 2)

    openings = firsts + np.minimum(np.arange(OPENING_PASSAGES)[:, None], counts - 1)
    opening = own[:, openings].max(axis=1)  # (Q, B)
    around = opening.take(np.arange(len(own))[:, None] + _NEIGHBOURS, 0, mode="clip").mean(axis=1)
    holders = np.add.reduceat(own > _STRONG_MATCH, firsts, axis=1, dtype=np.int32)
    document_idf = np.log((counts + 1) / (holders + 1)) / np.log(counts + 1)
    alone = (column[:, None] for column in (query.idf, query.idf == 0, query.number))
    by_token = np.broadcast_arrays(
        *alone, opening, around, opening - best, best, mean, document_idf
    )
    tokens = np.stack(by_token, axis=-1, dtype=np.float32)

    by_passage = (
        joined("cosines") / 3,
        joined("bm25"),
        places == 0,
        places < OPENING_PASSAGES,
        np.log(lengths / _USUAL_TOKENS),
        joined("heading_matched"),
    )
    passages = np.stack(np.broadcast_arrays(*by_passage), axis=-1, dtype=np.float32)
    return [
        Features(tokens[:, at], pairs[:, first:end], passages[first:end])
        for at, (first, end) in enumerate(zip(firsts, firsts + counts, strict=True))
    ]


def score(weights: Mapping[str, Any], inputs: Features, present: Any = 1.0) -> Any:
    """(P,) logits. `present` is 0 for the query tokens that pad a batch.

    It uses only what numpy and torch both have, so that training runs this very function.
    """
    gate = (inputs.tokens @ weights["gate"] + weights["gate_bias"]).clip(0) @ weights["gate_out"]
    gate = 2.0 ** gate.clip(-20, 20) * present  # (Q,)
    gate = gate / gate.sum(-1)[..., None]
    by_token = inputs.tokens @ weights["token"] + weights["pair_bias"]  # (Q, H)
    hidden = weights["pair"].T @ inputs.pairs.swapaxes(-1, -2) + by_token[..., None]  # (Q, H, P)
    by_pair = weights["pair_out"] @ hidden.clip(0)  # (Q, P)
    return (by_pair * gate[..., None]).sum(-2) + inputs.passages @ weights["passage"]
