"""The descriptions that authors give their pictures."""

import re

# What programs fill in when the author wrote nothing.
_PLACEHOLDER = re.compile(
    r".*\.(?:png|jpe?g|gif|svg|bmp|tiff?|webp|[ew]mf)|(?:image|picture|img|alt text)\W*\d*",
    re.IGNORECASE,
)


def description(written: str | None) -> str:
    """Return a picture's description on one line, or "" if it is only a file's name or the like."""
    text = " ".join((written or "").split())
    return "" if _PLACEHOLDER.fullmatch(text) else text
