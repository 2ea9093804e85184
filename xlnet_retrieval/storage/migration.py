"""Upgrading a store from an older format."""

import sqlite3

from xlnet_retrieval.storage import fields
from xlnet_retrieval.storage.schema import FORMAT_2_TABLES, FORMAT_3_TABLES, FORMAT_VERSION, Setting
from xlnet_retrieval.storage.snapshot import checksum
from xlnet_retrieval.storage.transaction import Transaction

_BATCH = 1000


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Bring a store of this version to the newest, inside the caller's transaction.

    No document or vector changes, so the derived files stay valid.
    """
    for step in (_to_format_2, _to_format_3)[version - 1 :]:
        step(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _to_format_2(connection: sqlite3.Connection) -> None:
    # The column also stops a format 1 program that has the store open from adding documents.
    connection.execute("ALTER TABLE documents ADD COLUMN checksum INTEGER")
    for statement in FORMAT_2_TABLES:
        connection.execute(statement)
    transaction = Transaction(connection)
    fields.rebuild(connection)
    _fill_checksums(connection, transaction)
    transaction.set(Setting.ENCODED, transaction.watermark().document)


def _to_format_3(connection: sqlite3.Connection) -> None:
    for statement in FORMAT_3_TABLES:
        connection.execute(statement)
    connection.execute("DROP TABLE IF EXISTS state_sums")
    connection.execute("INSERT INTO unconfirmed SELECT number FROM documents WHERE source != ''")
    connection.execute("DELETE FROM sources")  # so that each file is read, to confirm its documents


def _fill_checksums(connection: sqlite3.Connection, transaction: Transaction) -> None:
    """A document that lacks a row gets no checksum, and `check` goes on naming it."""
    query = "SELECT number, first_passage, passages FROM documents WHERE number > ? ORDER BY number"
    last = 0
    while batch := connection.execute(f"{query} LIMIT {_BATCH}", (last,)).fetchall():
        for last, first, count in batch:
            try:
                value = checksum(transaction.encoding(last, range(first, first + count)))
            except (TypeError, ValueError, IndexError):
                continue
            connection.execute("UPDATE documents SET checksum = ? WHERE number = ?", (value, last))
