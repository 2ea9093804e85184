"""Where a walk starts afresh, and what is pinned in the memory of each part.

A part's vectors depend on its own tokens and its pins alone. Parts end at headings, and at places
that the text near them decides. So an edit changes only the parts that it touches.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.records import Section

# Any odd numbers would do, but a change here changes every model's vectors.
_HASH = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1, 0x01000193])
_HASH_BITS = 32
_LONGEST_HEADING = 500  # characters that are tokenised


def restarts(ids: np.ndarray, cut_scores: np.ndarray, length: int) -> list[int]:
    """The tokens before which to cut (T,) `ids` into parts of about `length` tokens.

    `cut_scores` says how good a cut before each token is, and a hash of the next few breaks ties.
    A cut is the best place within half of `length` on both sides.
    """
    reach = max(length // 2, 1)
    if len(ids) <= 2 * reach:
        return []
    hashes = np.convolve(ids.astype(np.int64), _HASH)[len(_HASH) - 1 :] % (1 << _HASH_BITS)
    keys = (cut_scores.astype(np.int64) << _HASH_BITS) + hashes
    cuts = []
    for start in range(reach, len(ids) - reach, reach):
        best = start + int(keys[start : min(start + reach, len(ids) - reach)].argmax())
        if cut_scores[best] > 0 and keys[best - reach : best + reach].argmax() == reach:
            cuts.append(best)
    return cuts


def pins_at(
    tokenizer: Tokenizer,
    name: np.ndarray,
    sections: Sequence[Section],
    places: Sequence[int],
    most: int,
) -> Iterator[np.ndarray]:
    """The pins at each of the ascending `places` in a text: its name, then the heading path.

    They have `most` tokens at most. The innermost headings count most, and get up to half.
    """
    path: list[tuple[int, np.ndarray]] = []
    passed = 0
    for place in places:
        while passed < len(sections) and (section := sections[passed]).start <= place:
            heading = tokenizer.encode(section.heading[:_LONGEST_HEADING]).ids[: most // 2]
            path = [step for step in path if step[0] < section.level]
            # A document's first heading is often its title again.
            if not np.array_equal(heading, name[: len(heading)]):
                path.append((section.level, np.append(tokenizer.sep_id, heading)))
            passed += 1
        headings = np.concatenate([name[:0], *(ids for _, ids in path)])
        headings = headings[max(len(headings) - max(most // 2 + 1, most - len(name)), 0) :]
        yield np.concatenate([name[: most - len(headings)], headings])
