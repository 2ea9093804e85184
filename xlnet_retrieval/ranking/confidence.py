"""A passage's confidence: the chance that it answers, on one scale for all queries and indexes.

It is the product of two logistic models: the chance that the passage's document has an answer, and
the chance that this passage is then the one. N passages, Q query tokens, F features.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xlnet_retrieval.errors import require_known_version

DOCUMENT_FEATURES = ("behind", "ahead", "rivals", "unmatched", "match", "cosine")
PASSAGE_FEATURES = ("log_share", "share", "match")
FEATURES = tuple(dict.fromkeys((*DOCUMENT_FEATURES, *PASSAGE_FEATURES)))
WEIGHTS_FILE = "confidence.json"
LOW = 0.1  # if no passage reaches it, nothing seems to answer
RIVALS = 10  # the documents that one is compared with

_FORMAT_VERSION = 1  # a change to the features or to `chances` needs a new one
_FAIR_MATCH = 0.6  # a query token that matches nothing in a document so well counts against it
_LEAST_SHARE = 0.01
_COLUMNS = [list(map(FEATURES.index, names)) for names in (DOCUMENT_FEATURES, PASSAGE_FEATURES)]


class Calibration(NamedTuple):
    """The weights of each model's features, and last its bias."""

    document: np.ndarray
    passage: np.ndarray

    def to_json(self) -> dict[str, Any]:
        weights = {name: values.round(4).tolist() for name, values in self._asdict().items()}
        return {"format_version": _FORMAT_VERSION, **weights}


class Standing(NamedTuple):
    """A document's logit beside those of the search's best `RIVALS` distinct documents."""

    behind: float = 0.0  # the first
    ahead: float = 0.0  # of the last
    rivals: int = 1  # how many there are, itself included


class Support(NamedTuple):
    """What speaks for one passage."""

    standing: Standing  # of its document
    document_matches: np.ndarray  # (Q,) each query token's best match in its document
    matches: np.ndarray  # (Q,) and in the passage or its headings
    cosine: float
    share: float  # its chance of being its document's best passage


def calibration_of(stored: Mapping[str, Any] | None) -> Calibration:
    """The calibration in a model's profile, or else the one that `training/calibration.py` made."""
    stored = stored or _stored_default()
    require_known_version("the model's calibration", stored["format_version"], _FORMAT_VERSION)
    return Calibration(np.array(stored["document"]), np.array(stored["passage"]))


@cache
def _stored_default() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(WEIGHTS_FILE).read_text(encoding="utf-8")))


def features(importance: np.ndarray, passages: Sequence[Support]) -> np.ndarray:
    """The (N, F) features. `importance` holds the query tokens' (Q,) weights, which sum to 1."""
    standing, in_document, matches, cosine, share = map(np.array, zip(*passages, strict=True))
    behind, ahead, rivals = standing.T
    columns = {
        "behind": np.log1p(behind),
        "ahead": np.arcsinh(ahead),
        "rivals": np.log(rivals),
        "unmatched": np.vecdot(np.maximum(_FAIR_MATCH - in_document, 0), importance),
        "match": np.vecdot(matches, importance),
        "cosine": cosine,
        "log_share": np.log(share + _LEAST_SHARE),
        "share": share,
    }
    return np.column_stack([columns[name] for name in FEATURES])


def chances(calibration: Calibration, table: np.ndarray) -> np.ndarray:
    """(N,) confidences for an (N, F) table of features."""
    document, passage = (
        np.vecdot(table[:, columns], weights[:-1]) + weights[-1]
        for columns, weights in zip(_COLUMNS, calibration, strict=True)
    )
    return np.asarray(np.exp(-np.logaddexp(0, -document) - np.logaddexp(0, -passage)))


def as_if_first(table: np.ndarray) -> np.ndarray:
    """The features that passages would have if no document were ranked above their own."""
    return np.asarray(table * [name != "behind" for name in FEATURES])
