"""Images and other files that are spelled out within a text, as `data:` URIs."""

import re

# Base64 may be wrapped, in lines of 60 characters or more. An SVG picture is often left as text.
_DATA_URI = re.compile(
    r"""data:(?:[\w.+-]{1,40}/[\w.+-]{1,80})?(?:;[\w=.+-]{1,60}){0,4}?
    (?: ;base64,(?P<base64>(?=[\w+/=%\s-]{64})[\w+/=%-]*+
                           (?:\s++[\w+/=%-]{60,}+)*+(?:\s++[\w+/=%-]++(?=[)"'>]))?)
      | ,(?P<svg><svg\b(?:(?!data:).)*?</svg>)
      | ,(?P<escaped>(?=%3C)[^\s)">]{64,}+) )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def payloads(text: str) -> list[tuple[int, int]]:
    """Find the span of each URI's bytes. A short one, such as an example in a manual, is text."""
    uris = _DATA_URI.finditer(text) if "data:" in text else ()
    return [uri.span(uri.lastgroup or 0) for uri in uris]


def without_payloads(text: str) -> str:
    if "data:" not in text:
        return text
    return _DATA_URI.sub(lambda uri: text[uri.start() : uri.start(uri.lastgroup or 0)], text)
