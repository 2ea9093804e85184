"""The mdoc macro package, in which the pages of the BSDs, macOS and OpenSSH are written."""

from functools import partial

from xlnet_retrieval.corpus.formats.man.escapes import GLUE
from xlnet_retrieval.corpus.formats.man.page import ManWriter, filled_in, glued

_QUOTES = {"A": "⟨⟩", "B": "[]", "Br": "{}", "D": "“”", "P": "()", "Q": '""', "S": "‘’"}
_ENCLOSURES = {f"{name}q": pair for name, pair in _QUOTES.items()} | {"Op": "[]", "Ql": "‘’"}
_FIXED = {
    **{f"{name}o": pair[0] + GLUE for name, pair in (_QUOTES | {"O": "[]"}).items()},
    **{f"{name}c": GLUE + pair[1] for name, pair in (_QUOTES | {"O": "[]"}).items()},
    **{"Ns": GLUE, "Ap": f"{GLUE}'{GLUE}", "Ta": "\t", "Nd": "—", "Fc": f"{GLUE})", "Ux": "UNIX"},
    **{"Nx": "NetBSD", "Fx": "FreeBSD", "Ox": "OpenBSD", "Dx": "DragonFly", "At": "AT&T UNIX"},
}
# These only choose a font for their words.
_PLAIN = (
    "Ad An Cd Cm Dv Em Er Ev Fa Fd Ft Ic Lb Li Lk Ms Mt No Ot Pa St Sx Sy Tn Va Vt Xo Xc "
    "%A %B %C %D %I %J %N %O %P %Q %R %T %U %V"
)
_INLINE = frozenset(
    (*_ENCLOSURES, *_FIXED, *_PLAIN.split(), "Ar", "Bx", "Fl", "Fn", "Fo", "In", "Nm", "Pf", "Xr")
)
_EXIT_STATUS = "The {} utility exits 0 on success, and >0 if an error occurs."
_CLOSING = frozenset(".,:;)]?!")
_PUNCTUATION = {mark: GLUE + mark for mark in _CLOSING} | {
    "(": f"({GLUE}",
    "[": f"[{GLUE}",
    "|": "|",
}


class MdocPage(ManWriter):
    def __init__(self) -> None:
        super().__init__()
        self._name = ""  # of the command that the page describes
        self._lists: list[tuple[str, int]] = []  # each open list's kind, and its count of items
        self._is_spaced, self._in_term = True, False
        self.macros |= {name: partial(self._line, name) for name in _INLINE}
        self.macros |= {
            "Dt": self._title,
            "Sh": lambda words: self.heading(self._phrase(words), 1),
            "Ss": lambda words: self.heading(self._phrase(words), 2),
            "Bl": self._begin_list,
            "It": self._item,
            "El": self._end_list,
            "Bd": self._set_display,
            "Ed": self._set_display,
            "Sm": self._spacing,
            "Ex": lambda _: self.add(_EXIT_STATUS.format(self._name)),
            "Rv": lambda _: self.add("It returns 0 on success, or else -1 and sets errno."),
            **dict.fromkeys(("Pp", "Lp", "Rs"), lambda _: self.blank_line()),
            **dict.fromkeys(("D1", "Dl"), self._display),
        }

    def flush(self) -> None:
        if self._lists and self._lists[-1][0] == "-column":
            self.builder.row(self.taken().split("\t"))
        super().flush()

    def _title(self, words: list[str]) -> None:
        self.title = filled_in("{}({})", words).removesuffix("()")

    def _spacing(self, words: list[str]) -> None:
        self._is_spaced = words == ["on"] if words else not self._is_spaced
        if self._is_spaced and self.words:
            self.words[-1] = self.words[-1].rstrip().removesuffix(GLUE) + " "

    def _line(self, name: str, words: list[str]) -> None:
        section = self.builder.section
        if name in ("Nm", "Ft", "In") and section and section.heading == "SYNOPSIS":
            self.words.append("\n")
        self.add(self._phrase([name, *words]))
        if self._in_term and "Xc" in (name, *words):
            self._in_term = False
            self.term(self.taken())

    def _set_display(self, words: list[str]) -> None:
        self.flush()
        self.fill(not {"-literal", "-unfilled"} & {*words})

    def _display(self, words: list[str]) -> None:
        self.flush()
        self.builder.code(glued(self._phrase(words)))

    def _begin_list(self, words: list[str]) -> None:
        self.flush()
        kinds = ("-column", "-enum", "-bullet", "-dash", "-hyphen", "-item")
        self._lists.append((next((word for word in words if word in kinds), "-tag"), 0))
        self.depth += 1

    def _item(self, words: list[str]) -> None:
        self.flush()
        kind, count = self._lists.pop() if self._lists else ("-tag", 0)
        self._lists.append((kind, count + 1))
        self._in_term = kind == "-tag" and "Xo" in words and "Xc" not in words
        if kind == "-column" or self._in_term:
            self.add(self._phrase(words))
        elif kind != "-item":
            self.term({"-tag": self._phrase(words), "-enum": f"{count + 1}."}.get(kind, "-"))

    def _end_list(self, _: list[str]) -> None:
        self.end_item()
        self.end_terms(self.depth)
        self.builder.end_block()
        self.depth = max(self.depth - 1, 0)
        del self._lists[-1:]

    def _phrase(self, words: list[str]) -> str:
        """Spell out a line's words, among which macros may call each other."""
        parts: list[str] = []
        closers: list[str] = []  # an enclosure runs to the punctuation that ends the line
        end = len(words)
        while end and words[end - 1] in _CLOSING:
            end -= 1
        calls: list[tuple[str, list[str]]] = [("", [])]
        for word in words[:end]:
            if word in _INLINE:
                calls.append((word, []))
            else:
                calls[-1][1].append(word)
        for name, arguments in calls:
            if name in _ENCLOSURES:
                parts.append(_ENCLOSURES[name][0] + GLUE)
                closers.append(GLUE + _ENCLOSURES[name][1])
            is_last = arguments is calls[-1][1]
            parts += (
                _PUNCTUATION.get(word, word) for word in self._called(name, arguments, is_last)
            )
        parts += (*reversed(closers), *(GLUE + mark for mark in words[end:]))
        return " ".join(parts) if self._is_spaced else GLUE.join([*parts, ""])

    def _called(self, name: str, words: list[str], is_last: bool) -> list[str]:
        """List the words that one macro makes of its arguments."""
        count = next((n for n, word in enumerate(words) if word in _PUNCTUATION), len(words))
        own, rest = words[:count], words[count:]
        match name:
            case "Fl" if not own:
                return ["-" if rest or is_last else f"-{GLUE}", *rest]
            case "Fl":
                return [word if word in _PUNCTUATION else f"-{word}" for word in words]
            case "Nm":
                self._name = self._name or " ".join(own)
                return [*(own or [self._name]), *rest]
            case "Ar" if not words:
                return ["file ..."]
            case "Xr" if len(own) > 1:
                return [f"{own[0]}({own[1]})", *words[2:]]
            case "Fn" if own:
                return [f"{own[0]}({', '.join(own[1:])})", *rest]
            case "Fo" | "Pf" if words:
                return [words[0] + "(" * (name == "Fo") + GLUE, *words[1:]]
            case "In":
                return [f"#include <{' '.join(own)}>", *rest]
            case "Bx":
                return [f"{''.join(own[:1])}BSD", *own[1:], *rest]
            case "An" if words[:1] in (["-nosplit"], ["-split"]):
                return []
        return [_FIXED[name], *words] if name in _FIXED else words
