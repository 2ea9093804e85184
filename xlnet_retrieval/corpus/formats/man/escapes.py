"""The escapes of roff, turned into the characters that a terminal shows."""

import re
import unicodedata
from contextlib import suppress

GLUE = "\ufdd8"  # joins the words on its two sides, whatever space is between them
NAME = r"(\(..|\[[^\]]*+\]|.)"  # of a font, a string or a register

_ESCAPE = re.compile(
    rf"""\\(?: (?P<special>\(..|\[[^\]]*+\])
             | [fFmMkgVY]{NAME}
             | s[-+]?(?:\([-+]?\d\d|\[[^\]]*+\]|'[^']*+'|[1-3]\d|\d)
             | (?P<kind>[hvlLDXxHSRbBAoZCN])(?P<fence>.)(?P<argument>.{{0,300}}?)(?P=fence)
             | (?P<sign>.?) )""",
    re.VERBOSE,
)
_SIGNS = {"e": "\\", "E": "\\", "t": "\t", "c": GLUE, **dict.fromkeys(" ~0", " ")}
_SIGNS |= dict.fromkeys("&%:|^,/)adpruz", "")
_NAMED = """
    em— en– hy- mi- pl+ eq= bu• aq' dq" lq“ rq” oq‘ cq’ Bq„ bq‚ Fo« Fc» fo‹ fc› ga` aa´ ha^ ti~
    a^^ a~~ ap∼ rs\\ sl/ ba| bv| br│ or| ul_ ru_ sh# at@ Do$ lB[ rB] lC{ rC} la⟨ ra⟩ co© rg® tm™
    sc§ ps¶ dg† dd‡ de° mcµ ct¢ Po£ Eu€ eu€ Ye¥ mu× di÷ +-± <=≤ >=≥ !=≠ ==≡ ~~≈ ~=≈ no¬ if∞ sr√
    **∗ md⋅ pc· ->→ <-← <>↔ ua↑ da↓ rA⇒ lA⇐ ci○ sq□ OK✓ fm′ sd″ 12½ 14¼ 34¾ S1¹ S2² S3³ ffff fifi
    flfl Fiffi Flffl ssß aeæ AEÆ oeœ OEŒ /oø /OØ /lł /LŁ r!¡ r?¿
"""  # each is a name of two characters, and then what it stands for
_SPECIALS = {entry[:2]: entry[2:] for entry in _NAMED.split()}
_GREEK = dict(zip("abgdezyhiklmncoprstufxqw", "αβγδεζηθικλμνξοπρστυφχψω", strict=True))
_ACCENTS = dict(zip("'`^:~o,v", "\u0301\u0300\u0302\u0308\u0303\u030a\u0327\u030c", strict=True))


def bare_name(written: str) -> str:
    """Strip the bracket from a name that is written as `x`, `(xx` or `[name]`."""
    return written if len(written) == 1 else written[1:-1] if written[0] == "[" else written[1:]


def unescaped(text: str) -> str:
    """Replace escapes by their characters, and drop those that only change the font or move.

    >>> unescaped(r"\\fB\\-\\-caf\\('e\\fP \\(em \\[u00DF]")
    '--café — ß'
    """
    return _ESCAPE.sub(_shown, text) if "\\" in text else text


def _shown(escape: re.Match[str]) -> str:
    kind, argument = escape["kind"], escape["argument"]
    if escape["special"]:
        return _special(bare_name(escape["special"]))
    if kind in ("C", "N"):
        return _special(argument if kind == "C" else f"char{argument}")
    if kind == "h":
        return "" if argument.startswith("-") else " "
    if escape["sign"] == "c" and escape.string[escape.start() - 1 : escape.start()] == " ":
        return ""  # the line's own space stays
    return _SIGNS.get(escape["sign"], escape["sign"] or "")


def _special(name: str) -> str:
    if name in _SPECIALS:
        return _SPECIALS[name]
    if len(name) == 2 and name[0] in _ACCENTS:
        return unicodedata.normalize("NFC", name[1] + _ACCENTS[name[0]])
    if len(name) == 2 and name[0] == "*":
        letter = _GREEK.get(name[1].lower(), "")
        return letter.upper() if name[1].isupper() else letter
    with suppress(ValueError, OverflowError):
        if name.startswith("u"):
            return "".join(chr(int(code, 16)) for code in name[1:].split("_"))
        return chr(int(name.removeprefix("char")))
    return ""
