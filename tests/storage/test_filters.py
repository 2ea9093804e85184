import json
import operator
import random
import re
import sqlite3
from contextlib import closing
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.storage import filter_syntax as syntax
from xlnet_retrieval.storage.filters import passing

DOCUMENTS = {
    "a": {
        "year": 2019,
        "author": "Ng",
        "tags": ["sea", "law"],
        "draft": True,
        "modified": "2024-01-31T18:30:15+00:00",
        "place": {"town": "Ayr"},
    },
    "b": {
        "year": "2021",
        "author": "O'Neill",
        "tags": ["sea"],
        "draft": False,
        "modified": "2024-02-01 00:30:00+01:00",
        "place": [{"town": "Oban"}, "nowhere"],
    },
    "c": {"year": "unknown", "author": None, "tags": [], "draft": 1, "modified": "2023-12-31"},
    "007": {"page count": 3, "a.b": 1, 'é"東': "🙂", "in": 0.1, "serial": 2**53 + 1},
    "2024-01-31": {"modified": "2024-01-31-notes", "place": '{"town": "Ayr"}'},
}


def select(expression, documents=DOCUMENTS, ensure_ascii=True, max_depth=syntax.MAX_NESTING):
    tree = syntax.parse_filter(expression, max_depth)
    rows = [(id, json.dumps(fields, ensure_ascii=ensure_ascii)) for id, fields in documents.items()]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE documents (id TEXT UNIQUE, metadata TEXT)")
        database.executemany("INSERT INTO documents VALUES (?, ?)", rows)

        def run(sql, parameters):
            # As a subquery, since callers need room on SQLite's parser stack too.
            query = f"SELECT id FROM documents WHERE id IN (SELECT id FROM documents WHERE {sql})"
            return {id for (id,) in database.execute(query, parameters)}

        return passing(tree, run)


def compile_filter(expression):
    (statement,) = passing(syntax.parse_filter(expression), lambda *statement: [statement])
    return statement


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("year >= 2020", "b"),
        ("year < 3000", "a b"),
        ("year == '2019'", "a"),
        ("Year = 2019 and PLACE.Town = 'Ayr'", "a"),
        ("year <> 2019", "b c"),
        ("not year = 2019", "b c 007 2024-01-31"),
        ("year IN (2019, 'unknown') AnD NOT draft = TRUE", "c"),
        ("year in ()", ""),
        ("year = 2019 or year = 2021 and draft = false", "a b"),
        ("(year = 2019 or year = 2021) and draft = false", "b"),
        ("author = 'O''Neill'", "b"),
        ('"author" = "O\'Neill"', "b"),
        ("author like 'n_'", "a"),
        ("author is not null", "a b"),
        ("tags is null", "c 007 2024-01-31"),
        ("tags = 'law'", "a"),
        ("tags != 'sea'", "a"),
        ("tags not in ('law')", "b c 007 2024-01-31"),
        ("draft = 1", "c"),
        ("place.town in ('Ayr', 'Oban')", "a b"),
        ("`page count` > -2.5e0 and `a.b` = 1 and `in` = .1", "007"),
        ("serial = 9007199254740993", "007"),
        ("serial = 9007199254740992", ""),
        ("serial < 99999999999999999999999", "007"),
        ("id in ('a', '7', '2024')", "a"),
        ("id = 7", "007"),
        ("id > '2024' and id not like 'B'", "a c 2024-01-31"),
        ("modified = '2024-01-31'", "a"),
        ("modified <= '2024-01-31'", "a c"),
        ("modified > '2024-01-31' and year > 0", "b"),
        ("modified >= '2024-01-01' and year > 0", "a b"),
        ("modified != '2024-01-31' and year > 0", "b"),
        ("modified in ('2023-12', '2024-02-01')", "b c"),
        ("modified = 2024", "a b"),
        ("year > '2020-06-01'", "b"),
        ("modified = '2024-01-31 18:30'", "a"),
        ("modified = '2024-01-31T23:30:00Z'", "b"),
        ("modified = '2024-01-31T13:30:15-05:00'", "a"),
        ("modified = '2023-12-31T00:00'", "c"),
        ("modified = '0001-01-01T00:00+01:00' or modified = '2024-13-01T00:00'", ""),
    ],
)
def test_a_filter_selects_the_documents_that_it_describes(expression, expected):
    assert select(expression) == set(expected.split())


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_odd_keys_match_however_the_json_spells_them(ensure_ascii):
    assert select('"é""東" = \'🙂\'', ensure_ascii=ensure_ascii) == {"007"}


@pytest.mark.parametrize("stored", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
@pytest.mark.parametrize(
    "expression",
    ["année = 'Zoë'", "année like 'zoë%'", "année in ('Zoë', 1)", "id = 'é'", "not année != 'Zoë'"],
)
def test_accents_match_composed_or_not(stored, typed, expression):
    documents = json.loads(normalize(stored, '{"é": {"année": "Zoë"}, "e": {"année": "Zoe"}}'))

    assert select(normalize(typed, expression), documents) == {normalize(stored, "é")}


def test_names_and_values_never_enter_the_sql():
    sql, _ = compile_filter("`x') --`.zebra in ('a''; --', 31337) or id like 'okapi'")

    assert sql == compile_filter("a.b in ('c', 1) or id like 'd'")[0]


@pytest.mark.parametrize(
    ("expression", "column", "cause"),
    [
        ("", 1, "expected a field name"),
        ("year", 5, "expected an operator"),
        ("year >= ", 9, "found the end"),
        ("author = Ng", 10, "text in quotes"),
        ("author = 'N''g", 10, "never closed"),
        ("author = null", 10, "with 'is'"),
        ("modified > 2024-01-31", 12, "a date needs quotes"),
        ("(a = 1", 7, "to close column 1"),
        ("a = 1 b = 2", 7, "'and', 'or' or the end"),
        ("a = 1; b", 6, "no meaning"),
        ("a in (1,)", 9, "expected a number"),
        ("a like 3", 8, "a pattern in quotes"),
        ("a < true", 3, "no order"),
        ("a = '\0'", 6, "NUL"),
        (None, 1, "not NoneType"),
        pytest.param("a = " + "9" * 5000, 5, "too large", id="number"),
        pytest.param("(" * 5000, 33, "at most 32 deep", id="nesting"),
        pytest.param("a=1 or " * 201, 1401, "at most 200 comparisons", id="comparisons"),
        pytest.param("a." * 8 + "a = 1", 17, "at most 8 parts", id="field"),
        pytest.param(f"a like '{'%' * 1001}'", 8, "at most 1,000 characters", id="pattern"),
        pytest.param(" " * 1_000_001, 1_000_001, "at most 1,000,000", id="length"),
    ],
)
def test_an_error_gives_the_column_the_cause_and_a_valid_example(expression, column, cause):
    with pytest.raises(InputError, match=f"column {column}: .*{re.escape(cause)}") as error:
        compile_filter(expression)

    compile_filter(str(error.value).split("Example: ")[1])


def test_sqlite_accepts_filters_at_the_limits():
    deep = ".".join("a" * syntax.MAX_FIELD_PARTS) + " not in (1, '2024-01-31T10:00')"
    nested = deep
    for _ in range(syntax.MAX_NESTING):
        nested = f"year = 1 or year > 0 and not ({nested})"
    deepest = deep
    for _ in range(syntax.HIGHEST_MAX_NESTING):
        deepest = f"year > 0 and not ({deepest})"
    bushy = deep
    for level in range(10):
        bushy = f"not ({bushy}) and not ({bushy})" if level < 7 else f"a=1 or a=1 and not ({bushy})"
    many_ids = ", ".join(f"'{n:03}'" for n in range(40_000))

    assert select(nested) == {"a", "b"}
    assert select(deepest, max_depth=syntax.HIGHEST_MAX_NESTING) == {"a", "b"}
    assert select(bushy) == set()
    assert select(" or ".join(["year = 2019"] * syntax.MAX_COMPARISONS)) == {"a"}
    assert select("not " * 5000 + "year = 2019") == {"a"}
    assert select(f"id in ({many_ids})") == {"007"}


PIECES = "year|id|a.b|=|!=|<|in|not|like|is|null|and|or|(|)|,|'|\"|`|1|1e999|true|'2024-01'|\ud800"
SOUP = st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=2), max_size=9).map(" ".join)
QUOTED = st.text(st.characters(), max_size=8).map(lambda text: f"`{text}` >= '{text}'")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(SOUP | SOUP.map("year {}".format) | QUOTED)
def test_any_text_either_runs_or_is_an_input_error(expression):
    try:
        found = select(expression)
    except InputError as error:
        column = int(re.match(r"filter, column (\d+): .+ Example: ", str(error))[1])
        assert 1 <= column <= len(expression) + 1
    else:
        assert select(f"not ({expression})") == DOCUMENTS.keys() - found


SCALARS = [-1, 0, 2, 10, 2.5, "2", "10", "2.50", "2x", "", "ab", "b'c", True, False]
ORDERS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def holds(stored, sign, given):
    if sign == "!=":
        return not holds(stored, "=", given)
    if isinstance(stored, bool) or isinstance(given, bool):
        return stored is given
    if isinstance(stored, str) and isinstance(given, str):
        return ORDERS[sign](stored, given)
    try:
        return ORDERS[sign](float(stored), float(given))
    except ValueError:
        return False


def spell(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def random_filter(rng, depth):
    """A filter's text, and the same test in plain Python."""
    if depth and rng.random() < 0.7:
        (left, first), (right, second) = (random_filter(rng, depth - 1) for _ in range(2))
        return rng.choice(
            [
                (f"({left} and {right})", lambda fields: first(fields) and second(fields)),
                (f"({left} or {right})", lambda fields: first(fields) or second(fields)),
                (f"not {left}", lambda fields: not first(fields)),
            ]
        )
    name, (one, two) = rng.choice("xy"), rng.sample(SCALARS, 2)
    sign = rng.choice(["=", "!="] if isinstance(one, bool) else [*ORDERS, "!="])

    def some(test):
        def apply(fields):
            value = fields.get(name)
            return any(
                test(e) for e in (value if type(value) is list else [value]) if e is not None
            )

        return apply

    listed = some(lambda e: holds(e, "=", one) or holds(e, "=", two))
    return rng.choice(
        [
            *[(f"{name} {sign} {spell(one)}", some(lambda e: holds(e, sign, one)))] * 4,
            (f"{name} not in ({spell(one)}, {spell(two)})", lambda fields: not listed(fields)),
            (f"{name} is not null", some(lambda e: True)),
            (f"{name} like '2%'", some(lambda e: str(e).startswith("2"))),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_filters_agree_with_plain_python(seed, monkeypatch):
    if seed < 2:  # as parts of a filter too deep for SQLite are
        monkeypatch.setattr("xlnet_retrieval.storage.filters._HIGHEST_IN_SQL", seed)
    rng = random.Random(seed)
    stored = [*SCALARS, None, [], *(rng.sample([*SCALARS, None], 3) for _ in range(6))]
    documents = {
        str(n): {name: rng.choice(stored) for name in "xy" if rng.random() < 0.8} for n in range(60)
    }
    for _ in range(60):
        expression, test = random_filter(rng, depth=3)
        expected = {id for id, fields in documents.items() if test(fields)}

        assert select(expression, documents) == expected, expression
