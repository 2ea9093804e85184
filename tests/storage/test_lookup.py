"""Filters by lookup, against the evaluator that reads every document's metadata."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from xlnet_retrieval.storage import fields
from xlnet_retrieval.storage.filter_syntax import parse_filter, spelled_value
from xlnet_retrieval.storage.lookup import looked_up, scanned
from xlnet_retrieval.storage.schema import SCHEMA

LONG = "x" * (fields.LONGEST_VALUE - 1)
NUMBERS = [-1, 0, 1, 1.0, 2, 2.5, 10, 999, 2023, 2024, 2**53 + 1, 2**53, 2**63, 1e300]
NUMERALS = ["2", "10", "007", "2.50", " 2 ", "+1", "1e1", ".5", "2.", "2x", "0x10", "1e999", "2024"]
TEXTS = ["", "a", "ab", "aB", "Ab/c", "b'c", "Zoë", "Zoe\u0308", "É", "é", "🙂", "a%", "unknown"]
TEXTS += [LONG, LONG + "a", LONG + "b", LONG + "ab", LONG + "ac"]
DATES = [
    *("2023-12-31", "2024-01", "2024-01-31", "2024/1/31", "2024-01-31-notes", "2024-02-01"),
    *("2024-01-31 23:30", "2024-01-31T23:30:00Z", "2024-02-01T00:30:00+01:00", "2024-01-31T24:00"),
    *("2024-01-31T18:30:15.2507-05:00", "2024-01-31T23:30:15.251", "2024-01-31T23:30+0100"),
    *("2024-02-31T10:00", "2024-01-31T23:3", "2024-01-31T23:30 Z", "0001-01-01T00:00+01:00"),
]
POOLS = [NUMBERS, NUMERALS, TEXTS, DATES, [True, False, 1], NUMBERS + NUMERALS + TEXTS + DATES]
PATTERNS = ["a%", "A%", "ab", "a_", "ab/%", "%b", "%", "", "2%", "2024-0_%", "-%", "zoë%", "é%"]
PATTERNS += [f"{LONG}%", f"{LONG}a%", f"{LONG}A_", "1.0e%"]


def store(documents):
    """A database of (id, title, metadata), with its tables of fields."""
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA)
    db.executemany(
        "INSERT INTO documents (id, title, metadata, source, content_hash, first_passage, passages,"
        " tokens) VALUES (?, ?, ?, '', '', 0, 0, 0)",
        ((id, title, json.dumps(metadata)) for id, title, metadata in documents),
    )
    fields.rebuild(db)
    return closing(db)


def random_documents(rng, pool):
    def value():
        odd = [None, [], [[1]], {"one": rng.choice(pool)}, [{"one": rng.choice(pool)}, 2]]
        return rng.choice([rng.choice(pool), rng.choices(pool, k=3), rng.choice(odd)])

    texts = [each for each in pool if isinstance(each, str)]
    for id in dict.fromkeys([*texts, *map(str, range(40))]):
        odd = {key: value() for key in rng.sample(["any", "ANY", "Title", "année", "id"], 2)}
        yield id, rng.choice([*texts, ""]), {"one": rng.choice(pool), **odd}


def random_filter(rng, pool, depth):
    if depth and rng.random() < 0.6:
        left, right = (random_filter(rng, pool, depth - 1) for _ in range(2))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"not {left}"])
    name = rng.choice(["one", "one", "One", "any", "any.one", "anne\u0301e", "id", "title", "none"])
    one, two = map(spelled_value, rng.choices(rng.choice([pool, pool, POOLS[-1]]), k=2))
    forms = [f"= {one}", f"!= {one}", f"in ({one}, {two})", f"not in ({one}, {two})", "is not null"]
    forms += [f"{no}like '{rng.choice(PATTERNS)}'" for no in ("", "not ")]
    if not {one, two} & {"true", "false"}:
        above, below = f"{rng.choice(['>', '>='])} {one}", f"{rng.choice(['<', '<='])} {two}"
        forms += [above, below, *[f"{above} and {name} {below}"] * 2]
    return f"({name} {rng.choice(forms)})"


@pytest.mark.parametrize("seed", range(12))
def test_lookups_find_what_reading_every_document_does(seed, monkeypatch):
    monkeypatch.setattr("xlnet_retrieval.storage.lookup._BATCH", 3)
    rng, pool = random.Random(seed), POOLS[seed % len(POOLS)]
    documents, sizes = list(random_documents(rng, pool)), set()
    with store(documents) as db:
        for _ in range(100):
            expression = random_filter(rng, pool, depth=2)
            expected = scanned(db, where := parse_filter(expression))
            sizes.add(len(expected))

            assert looked_up(db, where, len(documents)) == expected, expression
    assert len(sizes) > 10


def numbered(count):
    for n in range(count):
        day, minute = divmod(n, 1440)
        moment = f"2024-01-{day + 1:02}T{minute // 60:02}:{minute % 60:02}:00+01:00"
        metadata = {"n": n, "text": str(n), "path": f"Notes/{n // 10}/{n}.md", "modified": moment}
        state = "open" if 500 <= n < 510 else "done"
        yield f"d{n:05}", f"Title {n // 10}", metadata | {"state": state, "tags": ["all", n // 10]}


@pytest.fixture(scope="module")
def small_and_large():
    with store(numbered(600)) as small, store(numbered(6000)) as large:
        yield (small, 600), (large, 6000)


@pytest.mark.parametrize(
    "expression",
    [
        "state = 'open'",
        "state != 'done'",
        "state not in ('done', 'dropped')",
        "n < 10",
        "n >= 300 and n < 310",
        "text > 299 and text <= 309",
        "tags = 'all' and tags = 30",
        "path like 'notes/30/%'",
        "path like '%.md' and not tags = 'none' and (n in (1, 2, 3) or n > 302 and n < 310)",
        "modified >= '2024-01-01T04:00Z' and modified <= '2024-01-01T04:09Z'",
        "title = 'Title 30'",
        "id like 'D0030_'",
        "id >= 'd00300' and id < 'd00310'",
    ],
)
def test_keeping_ten_documents_takes_no_more_steps_among_ten_times_as_many(
    small_and_large, expression
):
    steps = []
    for db, documents in small_and_large:
        ticks = []
        db.set_progress_handler(lambda ticks=ticks: ticks.append(1), 10)
        assert len(looked_up(db, parse_filter(expression), documents)) == 10
        steps.append(len(ticks))

    assert steps[1] <= 1.2 * steps[0]
