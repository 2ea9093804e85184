"""What the model reads of a document, and where its passages begin and end.

Passages are pooled after the model has run, so they need not line up with segments.
T tokens, P passages, S parts.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.parts import pins_at, restarts
from xlnet_retrieval.encoder.sections import Division, divisions_of, whole_spans
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer, Tokens
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import SENTENCE_GAP

# Places to cut, from the least good to the best.
_NO_CUT, _SPACE, _LINE_BREAK, _SENTENCE = -1, 1, 2, 3
_OTHER_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_IS_SPACE = bytes(chr(byte).isspace() for byte in range(256))
_MAY_END_SENTENCE = np.isin(np.arange(256), list(b".!?\"')]"))  # "?" stands for all past ASCII too
_WIDE_STOP = re.compile(r"[\u3002\uff01\uff1f]\s*")
# In passage lengths. A longer row or line of code is cut, or one vector would stand for pages.
LONGEST_WHOLE = 4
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
    parts: np.ndarray  # (S + 1,) part s has the passages from parts[s] to before parts[s + 1]
    pins: list[np.ndarray]  # for each part

    def texts(self) -> list[Pinned]:
        """The parts, each of which is walked from a fresh start."""
        spans = zip(pairwise(self.bounds[self.parts]), self.pins, strict=True)
        return [Pinned(self.ids[start:stop], pins) for (start, stop), pins in spans]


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


def plan_document(tokenizer: Tokenizer, document: Document, walk: WalkSettings) -> Plan:
    """Tokenise a document, and cut it into parts and passages.

    Sections move the cuts, and change no token. A title with no text gives one passage with an
    empty span. No tokens give no passages.
    """
    title, body = tokenizer.encode(document.title), tokenizer.encode(document.text)
    if len(title) and not len(body):
        bounds, offsets, starts = np.array([0, len(title)]), np.zeros((1, 2), np.int64), [0, 1]
    else:
        bounds, offsets, starts = _passages(document, body, walk)
        bounds[1:] += len(title)
    parts = np.unique(starts if walk.part_length else [0, len(offsets)])
    ids = np.concatenate([title.ids, body.ids])
    pins = [ids[:0]] * (len(parts) - 1)
    # A text of one segment sees all of itself already.
    if walk.pinned and (len(ids) > walk.segment_length or len(parts) > 2):
        # A part may open with several headings, and its first passage holds them all.
        places = (offsets[parts[:-1], 1] - 1).tolist()
        name = title.ids if len(title) else body.ids
        pins = list(pins_at(tokenizer, name[: walk.pinned], document.sections, places, walk.pinned))
    return Plan(
        ids=ids,
        bounds=bounds,
        offsets=offsets,
        token_offsets=np.concatenate([np.zeros_like(title.offsets), body.offsets]),
        title_tokens=len(title),
        parts=parts,
        pins=pins,
    )


def plan_text(tokenizer: Tokenizer, text: str, walk: WalkSettings) -> list[Pinned]:
    """The parts of a text with no title. One with no tokens has none."""
    if walk.part_length:
        return plan_document(tokenizer, Document("text", text), walk).texts()
    ids = tokenizer.encode(text).ids
    return [Pinned.bare(ids)] if len(ids) else []


def _passages(
    document: Document, body: Tokens, walk: WalkSettings
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The (P + 1,) bounds and (P, 2) spans of the passages, and those that bound the parts."""
    cut_scores, parts = _cut_scores(document.text, body.offsets), [0]

    def cut(firsts: list[int]) -> np.ndarray:
        bounds = [0]
        for first, stop in pairwise([*firsts, len(body)]):
            inner = []
            if walk.part_length:
                inner = restarts(body.ids[first:stop], cut_scores[first:stop], walk.part_length)
            for pair in pairwise([first, *(first + at for at in inner), stop]):
                bounds += _ends(cut_scores, *pair, walk.passage_length)
                parts.append(len(bounds) - 1)
        return np.array(bounds)

    if document.sections and len(body):
        headed = list(divisions_of(document.text, document.sections))
        _keep_whole(cut_scores, document.text, headed, body.offsets, walk.passage_length)
        return *_section_passages(document.text, headed, body.offsets, cut), parts
    bounds = cut([0])
    return bounds, passage_offsets(body.offsets, bounds), parts


def _cut_scores(text: str, offsets: np.ndarray) -> np.ndarray:
    """(T + 1,) How good it is to cut before each token: after a space, a line or a sentence.

    The gaps are found in arrays, in a sixth of the time that searching for patterns takes.
    """
    plain = (text if text.isascii() else _OTHER_SPACE.sub(" ", text)).encode("ascii", "replace")
    characters = np.frombuffer(plain, np.uint8)
    is_space = np.frombuffer(b"\0" + plain.translate(_IS_SPACE) + b"\0", bool)
    starts, ends = np.flatnonzero(is_space[1:] != is_space[:-1]).reshape(-1, 2).T
    breaks = np.bincount(
        ends.searchsorted(np.flatnonzero(characters == 10), "right"), None, len(ends)
    )
    likely = starts[_MAY_END_SENTENCE[characters[starts - 1]] | (breaks > 1)].tolist()
    sentences = [gap.end() for at in likely if (gap := SENTENCE_GAP.match(text, at))]
    sentences += [stop.end() for stop in _WIDE_STOP.finditer(text)]
    cut_scores, firsts = np.zeros(len(offsets) + 1, np.int8), offsets[:, 0].copy()
    for rank, places in ((_SPACE, ends), (_LINE_BREAK, ends[breaks > 0]), (_SENTENCE, sentences)):
        cut_scores[firsts.searchsorted(places)] = rank
    return cut_scores


def _ends(cut_scores: np.ndarray, start: int, stop: int, length: int) -> list[int]:
    """The token numbers at which the passages of the tokens from `start` to `stop` end.

    A passage has half to all of `length` tokens. The last has from a quarter to five quarters,
    so that no scrap is left over.
    """
    ends = []
    while stop - start > length + length // 4:
        last = start + length
        cut = last - int(cut_scores[last : last - length // 2 - 1 : -1].argmax())
        if cut_scores[cut] == _NO_CUT:  # stop before the span, unless that leaves a scrap
            before = (n for n in range(cut, start + length // 4, -1) if cut_scores[n] != _NO_CUT)
            after = (n for n in range(last, stop) if cut_scores[n] != _NO_CUT)
            cut = next(before, None) or next(after, stop)
            if stop - cut <= length // 4:
                break
        ends.append(start := cut)
    return [*ends, stop] if start < stop else ends


def _keep_whole(
    cut_scores: np.ndarray,
    text: str,
    divisions: Sequence[Division],
    offsets: np.ndarray,
    length: int,
) -> None:
    """Forbid cuts inside a heading, a row or a line of code, and favour those before one."""
    whole = np.array(
        [span for division in divisions for span in whole_spans(text, division)], np.int64
    )
    whole = whole.reshape(-1, 2)
    tokens = np.stack([_token_at(offsets, whole[:, 0]), _token_at(offsets, whole[:, 1])], axis=1)
    cut_scores[tokens[:, 0]] = np.maximum(cut_scores[tokens[:, 0]], _LINE_BREAK)
    for first, stop in tokens.tolist():
        if stop - first <= LONGEST_WHOLE * length:
            cut_scores[first + 1 : stop] = _NO_CUT


def _section_passages(
    text: str,
    divisions: Sequence[Division],
    offsets: np.ndarray,
    cut: Callable[[list[int]], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The (P + 1,) bounds and (P, 2) spans of passages that cross no heading."""
    starts = [division.start for division in divisions]
    firsts = [0, *_token_at(offsets, np.array(starts[1:], np.int64)).tolist()]
    bounds = cut(firsts)

    # A token may begin before its heading does: with a space, or where a section starts mid-word.
    spans = passage_offsets(offsets, bounds)
    for start, passage in zip(starts, np.searchsorted(bounds, firsts).tolist(), strict=True):
        if passage < len(spans) and spans[passage, 0] < start:
            if not text[spans[passage, 0] : start].isspace():
                if not passage:
                    continue
                spans[passage - 1, 1] = start
            spans[passage, 0] = start
    return bounds, spans


def _token_at(offsets: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The first token that does not lie wholly before each place in the text."""
    reaching = np.searchsorted(offsets[:, 1], places, side="right")
    return np.minimum(reaching, np.searchsorted(offsets[:, 0], places))  # some tokens have no width


def passage_offsets(offsets: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The (P, 2) character spans of the passages."""
    return np.stack([offsets[bounds[:-1], 0], offsets[bounds[1:] - 1, 1]], axis=1)
