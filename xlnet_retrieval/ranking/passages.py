"""The passage ranker: which passage of one document answers a query.

As in KNRM, each query token is matched against each passage's tokens, and the matches are pooled.
A learned gate weighs the query's tokens by what they tell within this document: one that the
opening or most other passages match says little about which passage answers.

Q query tokens, P passages, T their tokens, C code bits, H hidden units.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from xlnet_retrieval.errors import require_known_version
from xlnet_retrieval.records import CODE_BITS, CODE_BYTES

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
_KERNEL_MEAN, _KERNEL_WIDTH = 0.8, 0.2
_HEADING_MATCH = 0.8  # a heading's word counts as a match in every passage below it
_STRONG_MATCH = 0.55
_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) * 2 - 1


@dataclass(frozen=True)
class QueryTokens:
    vectors: np.ndarray  # (Q, C) projected
    idf: np.ndarray  # (Q,) of each token's word among all passages, from 0 to 1; 0 for a stop word
    number: np.ndarray  # (Q,) whether it has a digit


@dataclass(frozen=True)
class Evidence:
    """What the ranker is told of some passages of a document. They include its opening."""

    places: np.ndarray  # (P,) ascending, from 0 in the document
    codes: Sequence[bytes]
    cosines: np.ndarray  # (P,) with the query, standardised over the document
    bm25: np.ndarray  # (P,) as a share of the document's best
    in_heading: np.ndarray  # (Q, P) 1 if the passage's heading has the word, less for one above
    heading_matched: np.ndarray  # (P,) the share of its heading's words that the query has


class Features(NamedTuple):
    """Arrays of numpy or torch, which may have one more leading axis for a batch."""

    tokens: Any  # (Q, TOKEN_FEATURES)
    pairs: Any  # (Q, P, PAIR_FEATURES)
    passages: Any  # (P, PASSAGE_FEATURES)


@cache
def default_weights() -> PassageWeights:
    """The weights that `training/passage_ranker.py` fitted. They serve every model."""
    stored = resources.files(__package__).joinpath(WEIGHTS_FILE).read_text(encoding="utf-8")
    return weights_from_json(json.loads(stored), "the passage ranker")


def weights_from_json(stored: Mapping[str, Any], what: str) -> PassageWeights:
    require_known_version(what, stored["format_version"], _FORMAT_VERSION)
    return {name: np.array(values, np.float32) for name, values in stored["weights"].items()}


def weights_to_json(weights: PassageWeights) -> dict[str, Any]:
    rounded = {name: values.astype(float).round(4).tolist() for name, values in weights.items()}
    return {"format_version": _FORMAT_VERSION, "weights": rounded}


def features(query: QueryTokens, evidence: Evidence) -> Features:
    lengths = np.fromiter(map(len, evidence.codes), np.int64) // CODE_BYTES
    starts = np.cumsum(lengths) - lengths
    signs = _SIGNS.take(np.frombuffer(b"".join(evidence.codes), np.uint8), axis=0)
    scaled = query.vectors / np.abs(query.vectors).sum(axis=1, keepdims=True).clip(1e-12)
    matches = scaled @ signs.reshape(-1, CODE_BITS).T  # (Q, T) estimates of the cosine

    own = np.maximum.reduceat(matches, starts, axis=1)  # (Q, P)
    mean_token = np.add.reduceat(matches, starts, axis=1) / lengths
    paired = matches.copy()
    paired[1:, 1:] += matches[:-1, :-1]
    bigram = np.maximum.reduceat(paired, starts, axis=1) / 2
    # A triangular kernel: it counts near matches as KNRM's Gaussian does, with no exp.
    near = (1 - np.abs(matches - _KERNEL_MEAN) / (2 * _KERNEL_WIDTH)).clip(0)
    kernel = np.log1p(np.add.reduceat(near, starts, axis=1))

    match = np.maximum(own, _HEADING_MATCH * evidence.in_heading)
    mean, best = own.mean(axis=1, keepdims=True), match.max(axis=1, keepdims=True)
    follows = np.diff(evidence.places) == 1
    before, after = np.zeros_like(match), np.zeros_like(match)
    before[:, 1:] = (match - mean)[:, :-1] * follows
    after[:, :-1] = (match - mean)[:, 1:] * follows
    pairs = (match, match - mean, match - best, mean_token, bigram, kernel, before, after)

    opening = own[:, :OPENING_PASSAGES].max(axis=1)
    around = np.convolve(np.pad(opening, 2, mode="edge"), np.full(5, 0.2), mode="valid")
    holders = (own > _STRONG_MATCH).sum(axis=1)
    document_idf = np.log((len(starts) + 1) / (holders + 1)) / np.log(len(starts) + 1)
    tokens = (query.idf, query.idf == 0, query.number, opening, around, opening - best[:, 0])
    passages = (
        evidence.cosines / 3,
        evidence.bm25,
        evidence.places == 0,
        evidence.places < OPENING_PASSAGES,
        np.log(lengths / 48),
        evidence.heading_matched,
    )
    in_opening = np.broadcast_to(evidence.places < OPENING_PASSAGES, match.shape)
    return Features(
        np.stack([*tokens, best[:, 0], mean[:, 0], document_idf], axis=-1, dtype=np.float32),
        np.stack([*pairs, evidence.in_heading, in_opening], axis=-1, dtype=np.float32),
        np.stack(passages, axis=-1, dtype=np.float32),
    )


def score(weights: Mapping[str, Any], inputs: Features, present: Any = 1.0) -> Any:
    """(P,) logits. `present` is 0 for the query tokens that pad a batch.

    It uses only what numpy and torch both have, so that training runs this very function.
    """
    gate = (inputs.tokens @ weights["gate"] + weights["gate_bias"]).clip(0) @ weights["gate_out"]
    gate = 2.0 ** gate.clip(-20, 20) * present  # (Q,)
    gate = gate / gate.sum(-1)[..., None]
    by_token = inputs.tokens @ weights["token"] + weights["pair_bias"]  # (Q, H)
    hidden = (inputs.pairs @ weights["pair"] + by_token[..., None, :]).clip(0)  # (Q, P, H)
    pooled = (hidden * gate[..., None, None]).sum(-3)  # (P, H)
    return pooled @ weights["pair_out"] + inputs.passages @ weights["passage"]
