"""The typed table of metadata fields."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from stored_vectors import WIDTH, Stored

from xlnet_retrieval import Document
from xlnet_retrieval.records import Encoded
from xlnet_retrieval.storage import fields as tables
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.filter_syntax import Comparison, parse_filter
from xlnet_retrieval.storage.store import STORE_FILE

ROWS = np.ones((1, WIDTH), np.int8)
ENCODED = Encoded(ROWS[0], np.array([[0, 1]]), ROWS, [bytes(16)])
SCALARS = [None, True, 0, 1, 1.0, -2.5, 2**63, -(10**400), "", "1", "a\0b", "x" * 300, "2024-01-31"]


@pytest.fixture
def stored(folder):
    with Stored(folder) as opened:
        yield opened


def scanned_values(db, name, k):
    """A field's `k` commonest values, from every document's metadata and not from the tables."""
    paths = set(tables._paths_named(name, tables.scanned_counts(db)))
    rows = (row for _, rows in tables._metadata(db) for row in tables._spellable(rows))
    return tables._commonest(Counter(row for row in rows if row[0] in paths), k)


def put(stored, name, metadata):
    document, text = Document(name, "x"), json.dumps(metadata)
    with stored.store.transaction() as transaction:
        if entry := transaction.entry(name):
            transaction.relabel(entry, document, text)
        else:
            transaction.insert(document, text, ENCODED)


def delete(stored, name):
    with stored.store.transaction() as transaction:
        if entry := transaction.entry(name):
            transaction.delete(entry)


def fields(stored):
    with stored.store.snapshot() as snapshot:
        return snapshot.fields()


def errors(stored, repair=False):
    stored.views.save()
    return maintenance.find_errors(stored.store, stored.views, WIDTH, repair=repair)


def execute(stored, statement):
    with closing(sqlite3.connect(stored.folder / STORE_FILE)) as database, database:
        database.execute(statement)


def test_fields_have_a_name_a_type_and_a_count_of_documents(stored):
    put(stored, "a", {"year": 2021, "tags": ["x", "y"], "place": {"town": "Looe"}, "none": None})
    put(stored, "b", {"year": 2022.5, "tags": [], "seen": "2024-01-31T12:00:00Z", "done": False})
    put(stored, "c", {"year": ["unknown", 1999]})

    assert fields(stored) == [
        ("done", "boolean", 1),
        ("place", "object", 1),
        ("place.town", "text", 1),
        ("seen", "date", 1),
        ("tags", "text", 1),
        ("year", "number or text", 3),
    ]


def test_a_fields_commonest_values_come_with_filters_that_find_them(stored):
    for name, tags in enumerate([["it's", True], ["it's", 2.5], ["it's", 2.5, "x" * 300], [{}]]):
        put(stored, str(name), {"page tags": {"in": tags}})

    with stored.store.snapshot() as snapshot:
        found = snapshot.field_values("page tags.in", 5)
        kept = [snapshot.matching(parse_filter(each.where)) for each in found]

        assert [(each.value, each.count) for each in found] == [("it's", 3), (2.5, 2), (True, 1)]
        assert found[2].value is True and kept == [[1, 2, 3], [2, 3], [1]]
        assert snapshot.field_values("page tags.in", 1) == found[:1]
        assert snapshot.field_values("absent", 5) == []


@pytest.mark.parametrize("seed", range(4))
def test_counts_equal_what_filters_find_after_any_changes(stored, seed):
    rng = random.Random(seed)

    def value(depth):
        kind = rng.randrange(4) if depth else 0
        if kind < 2:
            return rng.choice(SCALARS)
        return [value(depth - 1) for _ in range(rng.randrange(3))] if kind == 2 else values(depth)

    def values(depth):
        return {key: value(depth - 1) for key in rng.sample("abc", rng.randrange(4))}

    for _ in range(40):
        name = str(rng.randrange(12))
        put(stored, name, values(3)) if rng.random() < 0.8 else delete(stored, name)

    paths = [*"abc", *(f"{a}.{b}" for a in "abc" for b in "abc")]
    with stored.store.snapshot() as snapshot:
        found = {
            p: snapshot.matching(Comparison(tuple(p.split(".")), "present", ())) for p in paths
        }
        assert snapshot.fields_are_in_sync()
        for path in paths:
            for k in (2, 50):
                assert snapshot.field_values(path, k) == scanned_values(snapshot._db, path, k)
    listed = {name: count for name, _, count in fields(stored) if name in paths}
    assert listed == {path: len(numbers) for path, numbers in found.items() if numbers} != {}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE field_values SET value = 2020",
        "UPDATE field_values SET value = CAST(x'ff' AS TEXT)",
        "DELETE FROM field_values",
        "UPDATE field_counts SET documents = 2",
        "INSERT INTO repeated_values SELECT path, type, value, 2 FROM field_values",
    ],
)
def test_check_finds_a_wrong_table_and_repair_rebuilds_it(stored, damage):
    put(stored, "a", {"year": 2021})
    execute(stored, damage)

    (error,) = errors(stored)

    assert "metadata fields" in error and "--repair" in error
    assert (errors(stored, repair=True), fields(stored)) == ([], [("year", "number", 1)])


@pytest.mark.parametrize("metadata", ["{", '{"yeas": 2021}'])
def test_deleting_a_document_with_damaged_metadata_leaves_none_of_its_fields(stored, metadata):
    put(stored, "a", {"year": 2021})
    put(stored, "b", {"town": "Looe"})
    execute(stored, f"UPDATE documents SET metadata = '{metadata}' WHERE id = 'a'")

    delete(stored, "a")

    assert (errors(stored), fields(stored)) == ([], [("town", "text", 1)])
