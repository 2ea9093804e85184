"""Parse a filter such as `year >= 2020 and author in ('Ng', 'Li')` into a tree."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlnet_retrieval.errors import ConfigError, InputError, require_integer
from xlnet_retrieval.text import well_formed

MAX_NESTING = 32
HIGHEST_MAX_NESTING = 100  # Python's own stack must hold the parser
# These keep the SQL inside SQLite's own limits on tree depth, joins and patterns.
MAX_LENGTH = 1_000_000
MAX_COMPARISONS = 200
MAX_FIELD_PARTS = 8
MAX_PATTERN = 1_000

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    | (?P<date>[0-9]{{4}}-[0-9]{{2}})
    | (?P<number>{NUMBER.pattern})
    | (?P<word>[^\W\d][\w\u0300-\u036f]*)
    | (?P<quoted>'(?:[^']|'')*+' | "(?:[^"]|"")*+" | `(?:[^`]|``)*+`)
    | (?P<curly>[\u2018\u2019\u201a].*?[\u2018\u2019'](?!\w) | [“”„].*?[“”"](?!\w))
    | (?P<symbol><= | >= | <> | != | == | [=<>(),.])""",
    re.VERBOSE,
)
_LOCAL_DATE = re.compile(r"\d\d?([/.-])\d\d?\1[12]\d{3}(?: .*)?|\d\d?/\d\d?/\d\d", re.ASCII)
_KEYWORDS = ("and", "or", "not", "in", "like", "is", "null", "true", "false")
_OPERATORS = {"==": "=", "<>": "!="} | {sign: sign for sign in ("=", "!=", "<", "<=", ">", ">=")}
_EXAMPLE = "year >= 2020 and author in ('Ng', 'Li')"

Value = str | int | float | bool


@dataclass(frozen=True)
class Comparison:
    field: tuple[str, ...]
    operator: str  # = != < <= > >= in like present
    values: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Not:
    operand: "Node"


@dataclass(frozen=True)
class Junction:
    operator: str  # and, or
    operands: tuple["Node", ...]


Node = Comparison | Not | Junction


class _Token(NamedTuple):
    kind: str  # a keyword or symbol itself, a quote mark, "word", "number" or "end"
    text: str  # without quote marks
    column: int


def parse_filter(expression: str, max_depth: int = MAX_NESTING) -> Node:
    """Parse a filter, or raise an `InputError` that names the column.

    >>> parse_filter("year >= 2020")
    Comparison(field=('year',), operator='>=', values=(2020,))
    """
    require_integer("max_filter_depth", max_depth, 1)
    if max_depth > HIGHEST_MAX_NESTING:
        raise ConfigError(f"max_filter_depth is {max_depth}; use at most {HIGHEST_MAX_NESTING}")
    if not isinstance(expression, str):
        raise _error(1, f"a filter is a string, not {type(expression).__name__}")
    if len(expression) > MAX_LENGTH:
        raise _error(MAX_LENGTH + 1, f"a filter may have at most {MAX_LENGTH:,} characters")
    if "\0" in expression:
        raise _error(expression.index("\0") + 1, "a filter cannot hold a NUL character")
    parser = _Parser(_tokenize(well_formed(expression)), max_depth)
    tree = parser.disjunction(depth=0)
    parser.expect("end", "'and', 'or' or the end")
    return tree


def fields_of(node: Node) -> list[tuple[str, ...]]:
    """List the fields that a filter names, each once."""
    if isinstance(node, Comparison):
        return [node.field]
    operands = [node.operand] if isinstance(node, Not) else node.operands
    return list(dict.fromkeys(field for operand in operands for field in fields_of(operand)))


def spelled_field(field: Sequence[str]) -> str:
    """Write a field's name as a filter must.

    >>> spelled_field(["place", "post code"])
    'place.`post code`'
    """

    def is_bare(part: str) -> bool:
        token = _TOKEN.fullmatch(part)
        return bool(token and token["word"]) and part.lower() not in _KEYWORDS

    return ".".join(part if is_bare(part) else f"`{part.replace('`', '``')}`" for part in field)


def spelled_value(value: Value) -> str:
    """Write a value as a filter must."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).lower()


def to_number(text: str) -> int | float:
    """Read text that matches NUMBER. An integer stays exact while 64 bits can hold it."""
    if len(text) <= 20 and text.lstrip("+-").isdigit() and abs(int(text)) < 2**63:
        return int(text)
    return float(text)


def _error(column: int, cause: str, example: str = _EXAMPLE) -> InputError:
    return InputError(f"filter, column {column}: {cause}. Example: {example}")


def _tokenize(expression: str) -> list[_Token]:
    tokens = []
    position = 0
    while position < len(expression):
        column = position + 1
        match = _TOKEN.match(expression, position)
        if match is None:
            character = expression[position]
            if character in "'\"`\u2018\u2019\u201a“”„":
                raise _error(column, "this quote is never closed", "author = 'O''Neill'")
            raise _error(
                column,
                f"{character!r} has no meaning outside quotes",
                "`page-count` > 3 and path = 'notes/a.txt'",
            )
        kind, text, position = str(match.lastgroup), match.group(), match.end()
        if kind == "date":
            raise _error(column, "a date needs quotes", "modified >= '2024-01-31'")
        if kind == "quoted":
            kind, text = text[0], text[1:-1].replace(text[0] * 2, text[0])
        elif kind == "curly":  # as phones and word processors type quotes
            kind, text = '"', text[1:-1]
        elif kind == "symbol" or (kind == "word" and text.lower() in _KEYWORDS):
            kind = text.lower()
        if kind != "space":
            tokens.append(_Token(kind, text, column))
    return [*tokens, _Token("end", "", len(expression) + 1)]


class _Parser:
    """A recursive descent parser. `not` binds tighter than `and`, and `and` tighter than `or`."""

    def __init__(self, tokens: list[_Token], max_depth: int) -> None:
        self.max_depth = max_depth
        self.unread = tokens[::-1]
        self.comparisons = 0

    @property
    def next(self) -> _Token:
        return self.unread[-1]

    def accept(self, *kinds: str) -> _Token | None:
        return self.unread.pop() if self.next.kind in kinds else None

    def expect(self, kind: str, wanted: str, example: str = _EXAMPLE) -> None:
        if not self.accept(kind):
            raise self.unexpected(wanted, example)

    def unexpected(self, wanted: str, example: str = _EXAMPLE) -> InputError:
        found = "the end" if self.next.kind == "end" else repr(self.next.text[:40])
        return _error(self.next.column, f"expected {wanted}, found {found}", example)

    def disjunction(self, depth: int) -> Node:
        return self.chain("or", lambda: self.chain("and", lambda: self.term(depth)))

    def chain(self, operator: str, operand: Callable[[], Node]) -> Node:
        operands = [operand()]
        while self.accept(operator):
            operands.append(operand())
        return operands[0] if len(operands) == 1 else Junction(operator, tuple(operands))

    def term(self, depth: int) -> Node:
        negated = False
        while self.accept("not"):
            negated = not negated
        if opening := self.accept("("):
            if depth == self.max_depth:
                cause = f"parentheses may nest at most {depth} deep; --max-filter-depth sets this"
                raise _error(opening.column, cause)
            node = self.disjunction(depth + 1)
            self.expect(")", f"')' to close column {opening.column}")
        else:
            node = self.comparison()
        return Not(node) if negated else node

    def comparison(self) -> Node:
        self.comparisons += 1
        if self.comparisons > MAX_COMPARISONS:
            cause = f"a filter may have at most {MAX_COMPARISONS} comparisons; 'in' counts as one"
            raise _error(self.next.column, cause)
        field = self.field()
        if sign := self.accept(*_OPERATORS):
            operator, value = _OPERATORS[sign.kind], self.value()
            if isinstance(value, bool) and operator not in ("=", "!="):
                raise _error(sign.column, "true and false have no order", "draft = false")
            if operator not in ("=", "!=") and _LOCAL_DATE.fullmatch(str(value)):
                cause = f"{value!r} would be compared as text. Write a date as YYYY-MM-DD"
                raise _error(sign.column, cause, "modified >= '2024-01-31'")
            return Comparison(field, operator, (value,))
        if self.accept("is"):
            present = self.accept("not")
            self.expect("null", "'null'", "author is not null")
            return Comparison(field, "present") if present else Not(Comparison(field, "present"))
        negated = self.accept("not")
        if self.accept("in"):
            node = Comparison(field, "in", self.values())
        elif self.accept("like"):
            node = Comparison(field, "like", (self.pattern(),))
        else:
            raise self.unexpected("'in' or 'like'" if negated else "an operator such as = or 'in'")
        return Not(node) if negated else node

    def field(self) -> tuple[str, ...]:
        parts: list[str] = []
        while not parts or self.accept("."):
            part = self.accept("word", '"', "`")
            if part is None:
                raise self.unexpected("a field name", "year >= 2020 and `page count` > 3")
            if len(parts) == MAX_FIELD_PARTS:
                raise _error(part.column, f"a field may have at most {MAX_FIELD_PARTS} parts")
            parts.append(part.text)
        return tuple(parts)

    def value(self) -> Value:
        if token := self.accept("'", '"'):
            return token.text
        if token := self.accept("true", "false"):
            return token.kind == "true"
        if token := self.accept("number"):
            if not math.isfinite(number := to_number(token.text)):
                raise _error(token.column, "this number is too large")
            return number
        if self.next.kind == "null":
            raise _error(self.next.column, "test for null with 'is'", "author is null")
        raise self.unexpected("a number, true, false or text in quotes")

    def values(self) -> tuple[Value, ...]:
        self.expect("(", "'(' and a list of values")
        if self.accept(")"):
            return ()
        values = [self.value()]
        while self.accept(","):
            values.append(self.value())
        self.expect(")", "',' or ')'")
        return tuple(values)

    def pattern(self) -> str:
        example = "path like 'reports/%'"
        token = self.accept("'", '"')
        if token is None:
            raise self.unexpected("a pattern in quotes", example)
        if len(token.text) > MAX_PATTERN:
            cause = f"a pattern may have at most {MAX_PATTERN:,} characters"
            raise _error(token.column, cause, example)
        return token.text
