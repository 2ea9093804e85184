"""Finding words through inline markup, such as the stars in `**notice** period`.

Markdown, reStructuredText and AsciiDoc are stored as written, and people type the same marks in
mail and plain text. Only marks that come in pairs count, so `a * b` and `char *p` are left alone.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]

# The match is an opening mark, and its last group is the closing one. Each branch begins with a
# literal, which lets `re` pass quickly over other characters.
_MARK = re.compile(
    r"""\[ (?<![A-Za-z0-9\]]\[) (?=[^\[\]]{1,300}+
           (\]\((?:[^()\n]|\([^()\n]{0,99}+\)){0,999}+\) | \]\[[^\[\]\n]{0,99}+\]))
      | \* (?<![A-Za-z0-9*\\]\*) (\*{0,2}+) (?=\S.{0,300}?(?<=[^\s*\\])(\*\2\**+))
      | _ (?<![\w\\]_) (_{0,2}+) (?=\S.{0,300}?(?<=[^\s_\\])(_\4)(?!\w))
      | ~~ (?=\S.{0,300}?(?<=\S)(~~))
      | ` (?<![A-Za-z0-9`]`) `?+ (?=[^`]{1,300}?((?:\s<[^`<>]++>(?=`_))?`++_*+))
      | : (?<!\w:) [a-z:]{1,30}+(?<=:)(?=`)
      | </?(?:a|b|code|em|i|kbd|mark|span|strong|u)(?:\s[^<>]{0,999}+)?>
      | \\(?=[\\`*_\[\]()<>\#+.!|~-])""",
    re.VERBOSE | re.DOTALL,
)


def through_markup(find: Callable[[str], Iterable[Span]], text: str) -> Iterator[Span]:
    """Yield what `find` finds in a text as written, and then what it finds only without the marks.

    >>> find = lambda text: [found.span() for found in re.finditer("notice period", text)]
    >>> list(through_markup(find, "The [notice](a.md) period"))
    [(5, 25)]
    """
    seen = set()
    for span in find(text):
        seen.add(span)
        yield span
    marks = {span for m in _MARK.finditer(text) for span in (m.span(), m.span(m.lastindex or 0))}
    if not marks:
        return
    pieces, origins, starts, done = [], [], [0], 0
    for start, end in sorted({*marks, (len(text), len(text))}):
        if start > done:
            pieces.append(text[done:start])
            origins.append(done)
            starts.append(starts[-1] + start - done)
        done = max(done, end)

    def origin(offset: int) -> int:
        at = bisect_right(starts, offset) - 1
        return origins[at] + offset - starts[at]

    for start, end in find("".join(pieces)):
        if (span := (origin(start), origin(end - 1) + 1)) not in seen:
            yield span
