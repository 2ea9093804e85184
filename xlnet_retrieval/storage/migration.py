"""Upgrading a store of format 1 to format 2."""

import sqlite3

from xlnet_retrieval.storage import fields
from xlnet_retrieval.storage.schema import FORMAT_2_TABLES, Setting
from xlnet_retrieval.storage.snapshot import checksum
from xlnet_retrieval.storage.transaction import Transaction

_BATCH = 1000


def migrate(connection: sqlite3.Connection) -> None:
    """Add format 2's tables and fill them, inside the caller's transaction.

    Nothing that format 1 stored changes, so the derived files and open readers stay valid.
    """
    # The column also stops a format 1 program that has the store open from adding documents.
    connection.execute("ALTER TABLE documents ADD COLUMN checksum INTEGER")
    for statement in FORMAT_2_TABLES:
        connection.execute(statement)
    transaction = Transaction(connection)
    fields.rebuild(connection)
    _fill_checksums(connection, transaction)
    transaction.set(Setting.ENCODED, transaction.watermark().document)
    connection.execute("PRAGMA user_version = 2")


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
