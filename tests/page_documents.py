"""Documents for the tests of the search page."""

from tiny_models import PROSE

from xlnet_retrieval import Document, Section
from xlnet_retrieval.corpus.formats.builder import TextBuilder

MARKUP = """<img src=x onerror="window.ran=1"><script>window.ran=1</script> it's &amp; `x`"""
ODD = Document(
    f"../{MARKUP}#?%2F",
    f"🙂🙂 {MARKUP} 🙂 zebra 🙂.",
    f"🙂 {MARKUP} zebra",
    {MARKUP: MARKUP, "`a` <b>": "<img src=x> it's", "post": 2**63 - 1},
    sections=[Section(0, 1, MARKUP)],
)
_GUIDE = f"""# Guide

Moor **bow first**, as [the chart](https://example.org/kittiwake) shows.

![A buoy](/buoy.png) [Run](javascript:window.ran=1) {MARKUP}

<iframe src="/frame"></iframe>

## Dues

1. Pay
   - by card

| | Day | Week |
|---|---|---|
| | 12 | 60 |

```sh
moor --bow {"and-then-some " * 12}
```
"""
GUIDE = Document(
    *("guide.md", _GUIDE, "Guide", {"type": "md"}),
    sections=[Section(0, 1, "Guide"), Section(_GUIDE.index("## Dues"), 2, "Dues")],
)


def _novel():
    """Runs of spaces make it long at no cost in tokens. The emoji are two units in JavaScript."""
    text, sections = "", []
    for chapter in range(1, 15):
        sections.append(Section(len(text), 1, f"Chapter {chapter}"))
        text += f"Chapter {chapter}\n\n"
        for line in range(28):
            said = "the sea wall" if line == 9 and chapter % 2 else "a wall by the sea"
            text += f"🙂 Marta saw {said}, {chapter}:{line}.{' ' * 1000}\n\n"
    return Document("novel", f"{text}Last words.", sections=sections)


def _manual():
    builder = TextBuilder()
    for page in range(1, 5):
        builder.page()
        builder.heading(f"Part {page}", 1)
        for _ in range(3):
            builder.paragraph("Oil it.\n" * 9)
    builder.heading("Pressures", 2)
    builder.row(["Valve", "Least", "Most"])
    for row in range(60):
        builder.row(["", f"{row}.5", "otter" if row == 40 else ""])
    made = builder.content()
    return Document(
        "manual.pdf", made.text, "Manual", page_starts=made.page_starts, sections=made.sections
    )


NOVEL, MANUAL = _novel(), _manual()
NOTES = [
    Document(
        f"note {n:03}",
        PROSE[n * 20 : n * 20 + 40] + (" red kite" if n < 29 else ""),
        metadata={"year": 2020 + n % 3, "by": "O'Neill" if n % 4 else "Ng and Li"},
    )
    for n in range(130)
]
