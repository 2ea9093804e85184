"""The roff language: comments, strings, registers, conditions and a page's own macros."""

import operator
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.man.escapes import NAME, bare_name, unescaped
from xlnet_retrieval.corpus.limits import Growth
from xlnet_retrieval.corpus.places import Where

_CODE = re.compile(r'(?:[^\\]++|\\[^"#])*+')  # a line up to its comment
_REQUEST = re.compile(r"[.'][ \t]*+([^\s\\]*+)[ \t]*+(.*)")
_ARGUMENT = re.compile(r'"((?:[^"]|"")*+)"?|((?:[^ \t\\]|\\.?)++)')
_VARIABLE = re.compile(rf"\\\\|\\([*$]|n[-+]?){NAME}|\\w(.)(.{{0,200}}?)\3")
_BRACE = re.compile(r"\\[\\{}]")
_NAMED_TEST = re.compile(r"([ntoev])(?![a-z])|([drcmFS])[ \t]*+(\S++)")
_COMPARISON = re.compile(r"([^\w\s(+\\.|-]|\\\(\w\w)(.*?)\1(.*?)\1")
_TERM = re.compile(r"(\d{1,9})(?:\.\d*)?[a-zA-Z]?|[<>=]=|[-+*/%<>=&:()]")
_OPERATORS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "<": operator.lt},
    **{">": operator.gt, "<=": operator.le, ">=": operator.ge, "=": operator.eq, "==": operator.eq},
    **{"/": lambda a, b: a // (b or 1), "%": lambda a, b: a % (b or 1)},
    **{"&": lambda a, b: a > 0 and b > 0, ":": lambda a, b: a > 0 or b > 0},
}
# What the man and mdoc packages define, and groff itself on a terminal.
_STRINGS = {"R": "®", "Tm": "™", "q": "\\(dq", ".T": "utf8"}
_STRINGS |= {"lq": "“", "rq": "”", "Lq": "“", "Rq": "”"}
_STRINGS |= {"Ba": "|", "Am": "&", "Lt": "<", "Gt": ">", "Le": "≤", "Ge": "≥", "Pm": "±", "Ne": "≠"}
_REGISTERS = {".g": 1, ".H": 24, ".V": 40}
_MOST_NESTED = 40
_LINE_COST = 20  # characters that a macro's line counts for, however short it is


class RoffLine(NamedTuple):
    """A call of a macro, or a line of text if `name` is empty. Escapes are still in `rest`."""

    name: str
    rest: str

    @property
    def arguments(self) -> list[str]:
        return [bare or quoted.replace('""', '"') for quoted, bare in _ARGUMENT.findall(self.rest)]


class Roff:
    """Runs a page's definitions and conditions, and yields the rest as requests."""

    def __init__(self, text: str, place: Where, known: Collection[str]) -> None:
        """`known` names the macros that the caller handles, even if the page defines them."""
        self._text, self._known, self._growth = text, known, Growth(len(text), place)
        self._strings, self._registers = dict(_STRINGS), dict(_REGISTERS)
        self._macros: dict[str, list[str]] = {}
        self._translations: dict[str, str] = {}
        self._elses: list[bool] = []

    def requests(self) -> Iterator[RoffLine]:
        return self._run(_logical_lines(self._text), [], 0)

    def _run(self, lines: Iterator[str], arguments: list[str], depth: int) -> Iterator[RoffLine]:
        for written in lines:
            line: str | None = self._interpolated(written, arguments, depth)
            while (
                line and (call := _REQUEST.match(line)) and call[1] in ("if", "ie", "el", "while")
            ):
                line = self._branch(call[1], call[2], lines)
            if line is None or (line != (line := _without_braces(line)) and not line.strip()):
                continue
            for old, new in self._translations.items() if not line.startswith(".tr") else ():
                line = line.replace(old, new)
            call = _REQUEST.match(line)
            request = RoffLine(call[1], call[2]) if call else RoffLine("", line)
            if request.name in self._macros and request.name not in self._known:
                body = self._macros[request.name] if depth < _MOST_NESTED else []
                self._growth.add(sum(map(len, body)) + _LINE_COST * len(body))
                yield from self._run(iter(body), request.arguments, depth + 1)
            elif request.name == "nop":
                yield RoffLine("", request.rest)
            elif not call or (request.name and not self._define(request, lines)):
                yield request

    def _interpolated(self, line: str, arguments: list[str], depth: int) -> str:
        def value(variable: re.Match[str]) -> str:
            if variable[3]:  # the width of some text
                return str(
                    24 * len(unescaped(self._interpolated(variable[4], arguments, depth + 1)))
                )
            if not variable[1]:
                return variable[0]
            kind, name = variable[1][0], bare_name(variable[2])
            if kind == "n":
                return str(len(arguments) if name == ".$" else self._registers.get(name, 0))
            if kind == "$":
                chosen = arguments[int(name) - 1 : int(name)] if name.isdecimal() else arguments
                text = " ".join(chosen)
            else:
                text = self._interpolated(self._strings.get(name, ""), arguments, depth + 1)
            self._growth.add(len(text) + 1)
            return text

        return _VARIABLE.sub(value, line) if "\\" in line and depth < _MOST_NESTED else line

    def _branch(self, name: str, rest: str, lines: Iterator[str]) -> str | None:
        """Return the line that a condition guards, or skip its block and return None."""
        if name == "el":
            holds = self._elses.pop() if self._elses else False
        else:
            holds, rest = self._test(rest.removeprefix("!"), rest.startswith("!"))
            self._elses += [not holds] * (name == "ie")
        if holds and name != "while":
            return rest.lstrip().removeprefix("\\{").lstrip() or None
        depth = _brace_balance(rest)
        while depth > 0 and (line := next(lines, None)) is not None:
            depth += _brace_balance(line)
        return None

    def _test(self, text: str, is_negated: bool) -> tuple[bool, str]:
        """Evaluate the condition that opens a text, and return it with the rest."""
        if found := _NAMED_TEST.match(text):
            defined = {"d": (self._strings, self._macros, self._known), "r": (self._registers,)}
            holds = found[1] in ("n", "o") or found[2] == "c"
            holds = holds or any(found[3] in names for names in defined.get(found[2], ()))
        elif found := _COMPARISON.match(text):
            holds = unescaped(found[2]) == unescaped(found[3])
        elif found := re.match(r"(?:\([^()]*+\)|[^\s\\])*+", text):
            holds = _evaluated(found[0]) > 0
        return holds != is_negated, text[found.end() if found else 0 :]

    def _define(self, request: RoffLine, lines: Iterator[str]) -> bool:
        """Carry out a request that defines something. Return whether it was one."""
        kind = request.name.removesuffix("1")
        name, _, value = request.rest.partition(" ")
        value = value.lstrip()
        if kind in ("de", "am", "ig"):
            end = re.compile(
                rf"[.'][ \t]*{re.escape((name if kind == 'ig' else value).strip() or '.')}(?!\S)"
            )
            body = []
            while (line := next(lines, None)) is not None and not end.match(
                line.removesuffix("\\}")
            ):
                body.append(line.replace("\\\\", "\\"))
            if kind != "ig":
                self._macros[name] = (self._macros.get(name, []) if kind == "am" else []) + body
        elif kind in ("ds", "as"):
            start = self._strings.get(name, "") if kind == "as" else ""
            self._strings[name] = start + value.removeprefix('"').replace("\\\\", "\\")
        elif kind == "nr":
            start = str(self._registers.get(name, 0)) if value.startswith(("+", "-")) else ""
            self._registers[name] = _evaluated(start + value.partition(" ")[0])
        elif kind == "tr":  # only special characters are replaced, which have no other use
            pairs = re.findall(r"(\\\(..|\\?.)(\\\(..|\\?.|$)", request.rest[:40])
            self._translations = {old: new for old, new in pairs if old.startswith("\\(")}
        else:
            return False
        return True


def _logical_lines(text: str) -> Iterator[str]:
    """Yield lines without their comments. A backslash at the end joins the next line on."""
    held: list[str] = []
    for line in text.removesuffix("\n").split("\n"):
        code = _CODE.match(line) if "\\" in line else None
        held.append(code[0] if code else line)
        if not (code and line[code.end() :][:2] in ("\\", "\\#")):
            yield re.sub(r"^([.'])\s*do\s+", r"\1", "".join(held))
            held.clear()
    if held:
        yield "".join(held)


def _without_braces(line: str) -> str:
    return _BRACE.sub(lambda brace: brace[0] * (brace[0] == "\\\\"), line) if "\\" in line else line


def _brace_balance(line: str) -> int:
    braces = _BRACE.findall(line)
    return braces.count("\\{") - braces.count("\\}")


def _evaluated(expression: str) -> int:
    """Work out a numeric expression from left to right, as roff does. Units are ignored."""
    outer: list[tuple[int, str]] = []
    total, pending = 0, "+"
    for term in _TERM.finditer(expression):
        if term[0] == "(":
            outer.append((total, pending))
            total, pending = 0, "+"
        elif term[0] == ")" and outer:
            inner, (total, pending) = total, outer.pop()
            total = int(_OPERATORS[pending](total, inner))
        elif term[1]:
            total = int(_OPERATORS[pending](total, int(term[1])))
        elif term[0] in _OPERATORS:
            pending = term[0]
        total = max(-(2**31), min(total, 2**31))
    return total
