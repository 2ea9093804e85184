"""What the model reads of a document, and where its passages begin and end.

Passages are pooled after the model has run, so they need not line up with segments.
T tokens, P passages.
"""

import re
from dataclasses import dataclass

import numpy as np

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import SENTENCE_GAP

# Places to cut, from the least good to the best.
_GAPS = (re.compile(r"\s+"), re.compile(r"\n\s*"), SENTENCE_GAP)
LONGEST_RUN = 1_000_000
# ASCII only, since Chinese and Japanese prose has no spaces. The look-behind keeps it linear.
_OVERLONG_RUN = re.compile(rf"(?<![!-~])[!-~]{{{LONGEST_RUN + 1}}}")


@dataclass(frozen=True)
class Plan:
    """A document as tokens: the title's, then the text's. The title is in the first passage."""

    ids: np.ndarray  # (T,)
    bounds: np.ndarray  # (P + 1,) passage p is ids[bounds[p] : bounds[p + 1]]
    offsets: np.ndarray  # (P, 2) each passage's start and end in the text, in code points
    token_offsets: np.ndarray  # (T, 2) the same for each token; (0, 0) for those of the title
    title_tokens: int


def overlong_run_error(document: Document) -> InputError | None:
    """The reason to skip a document that holds encoded data, such as base64, or else None.

    Such data makes three times the tokens of prose, and nothing in it can be searched for.
    """
    if not any(map(_OVERLONG_RUN.search, (document.title, document.text))):
        return None
    place = f"{document.source}: " if document.source else ""
    return InputError(
        f"{place}{document.id!r}: it has over {LONGEST_RUN:,} characters in a row with no space, "
        "which is data and not text. Remove that part.",
        path=document.source or None,
    )


def plan_document(tokenizer: Tokenizer, document: Document, passage_length: int) -> Plan:
    """Tokenise a document and cut it into passages of about `passage_length` tokens.

    A title with no text gives one passage with an empty span. No tokens give no passages.
    """
    title, body = tokenizer.encode(document.title), tokenizer.encode(document.text)
    if len(title) and not len(body):
        bounds, offsets = np.array([0, len(title)]), np.zeros((1, 2), np.int64)
    else:
        bounds = passage_bounds(document.text, body.offsets, passage_length)
        offsets = passage_offsets(body.offsets, bounds)
        bounds[1:] += len(title)
    return Plan(
        ids=np.concatenate([title.ids, body.ids]),
        bounds=bounds,
        offsets=offsets,
        token_offsets=np.concatenate([np.zeros_like(title.offsets), body.offsets]),
        title_tokens=len(title),
    )


def passage_bounds(text: str, offsets: np.ndarray, length: int) -> np.ndarray:
    """The (P + 1,) token numbers that bound the passages, given the (T, 2) token offsets.

    A passage has half to all of `length` tokens. The last has from a quarter to five quarters,
    so that no scrap is left over.
    """
    count = len(offsets)
    merit = np.zeros(count + 1, np.int8)  # of cutting before each token
    for rank, gap in enumerate(_GAPS, 1):
        ends = np.fromiter((match.end() for match in gap.finditer(text)), np.int64)
        merit[np.searchsorted(offsets[:, 0], ends)] = rank
    bounds = [0]
    while count - bounds[-1] > length + length // 4:
        last = bounds[-1] + length
        bounds.append(last - int(merit[last : last - length // 2 - 1 : -1].argmax()))
    return np.array([*bounds, count] if count else bounds)


def passage_offsets(offsets: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The (P, 2) character spans of the passages."""
    return np.stack([offsets[bounds[:-1], 0], offsets[bounds[1:] - 1, 1]], axis=1)
