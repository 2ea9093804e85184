"""The tables of an index. A change here needs a new FORMAT_VERSION and a migration."""

from enum import StrEnum

FORMAT_VERSION = 3
OLDEST_SEARCHED = 2  # format 3 differs from it only in tables that no search reads
APPLICATION_ID = 0x584C4E52  # "XLNR"


class Setting(StrEnum):
    """The keys of the table `settings`."""

    INDEX_ID = "index_id"  # random; derived files name it, so that another index's are not used
    SHARD_ID = "shard_id"  # the first INDEX_ID, by which shards.json knows a reencoded shard
    MODEL = "model"
    LANGUAGE = "language"
    VECTORS = "vectors"  # the Milvus collection, if the vectors are kept in one
    RANKER = "ranker"  # the model's own
    TRAINED_RANKER = "trained_ranker"
    RANKER_TRAINING = "ranker_training"  # its folds, and the queries that each held out
    PASSAGE_RANKER = "passage_ranker"  # one that was trained on the user's answer spans
    REPEATED = "repeated"  # ids that a corpus has given twice
    MOVES = "moves"  # renamed files and folders, seen by an `add` that has not ended
    MOUNTS = "mounts"  # the folders below the roots on which other drives have been mounted
    EARLIER_RANKERS = "earlier_rankers"  # those trained for the index's past models, by fingerprint
    MUST_ERASE = "must_erase"  # whether text that the user deleted may still be in the files
    COMPACTED = "compacted"  # the last deletion whose space was given back in full
    ENCODED = "encoded_up_to"  # the documents above this number are pending: they have no vectors


# What `train-ranker` stores. It suits only the model with which it was trained.
TRAINED_SETTINGS = (Setting.TRAINED_RANKER, Setting.RANKER_TRAINING, Setting.PASSAGE_RANKER)


# Separate statements, because the migration runs them inside a transaction.
FORMAT_2_TABLES = (
    """CREATE TABLE outlines (                     -- only for documents that have either
        document INTEGER PRIMARY KEY,
        sections BLOB,                             -- see outlines.py
        line_starts BLOB
    )""",
    """CREATE TABLE roots (                        -- files and folders to read again
        number INTEGER PRIMARY KEY,
        path TEXT NOT NULL,
        options TEXT NOT NULL                      -- a JSON object of `read_corpus`'s keywords
    )""",
    """CREATE TABLE sources (                      -- files whose documents are all here
        path TEXT PRIMARY KEY,
        size INTEGER NOT NULL,
        modified REAL NOT NULL,                    -- seconds since 1970
        reader TEXT NOT NULL                       -- its count of documents, reader and options
    ) WITHOUT ROWID""",
    "CREATE INDEX documents_by_source ON documents (source)",
    # Rows moved here from `documents`. Their text, passages, vectors and codes stay where they
    # are, until no pending document can use them.
    """CREATE TABLE retired (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        title TEXT NOT NULL,
        metadata TEXT NOT NULL,
        source TEXT NOT NULL,
        content_hash BLOB NOT NULL,
        first_passage INTEGER NOT NULL,
        passages INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        checksum INTEGER
    )""",
    "CREATE INDEX retired_by_id ON retired (id)",
    "CREATE INDEX retired_by_content ON retired (content_hash)",
    """CREATE TABLE field_values (                 -- see fields.py
        path TEXT NOT NULL,                        -- a JSON array of keys
        type TEXT NOT NULL,
        value NOT NULL,
        document INTEGER NOT NULL,
        PRIMARY KEY (path, type, value, document)
    ) WITHOUT ROWID""",
    """CREATE TABLE field_counts (
        path TEXT NOT NULL,
        types TEXT NOT NULL,                       -- those that one document has there
        documents INTEGER NOT NULL,
        PRIMARY KEY (path, types)
    ) WITHOUT ROWID""",
    """CREATE TABLE repeated_values (              -- those that several documents have
        path TEXT NOT NULL,
        type TEXT NOT NULL,
        value NOT NULL,
        documents INTEGER NOT NULL,
        PRIMARY KEY (path, type, value)
    ) WITHOUT ROWID""",
    "CREATE INDEX values_by_count ON repeated_values (path, documents DESC)",
    "CREATE INDEX documents_by_title ON documents (title)",
)
FORMAT_3_TABLES = (
    """CREATE TABLE deleted (                      -- what the user deleted, and must stay out
        source TEXT NOT NULL,
        id TEXT NOT NULL,
        is_file INTEGER NOT NULL,                  -- whether the document was the whole file
        content_hash BLOB                          -- of a record whose id is only its position
    )""",
    "CREATE INDEX deleted_by_source ON deleted (source, id)",
    # Stored by a release that kept the documents of vanished files, and not seen in a file since.
    "CREATE TABLE unconfirmed (document INTEGER PRIMARY KEY)",
)

# Large values have tables of their own, so that filters and vector loads never page through them.
# Numbers are never reused: derived files tell from two counters what they have yet to see.
SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- values are JSON

CREATE TABLE documents (
    number INTEGER PRIMARY KEY AUTOINCREMENT,  -- a replaced document gets a new one
    id TEXT NOT NULL UNIQUE,
    title TEXT NOT NULL,
    metadata TEXT NOT NULL,                    -- a JSON object
    source TEXT NOT NULL,                      -- the file that it came from, or ''
    content_hash BLOB NOT NULL,                -- SHA-256 of title, text and sections
    first_passage INTEGER NOT NULL,            -- its passages are numbered consecutively
    passages INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    checksum INTEGER                           -- CRC-32 of its encoding, once it has one
);
CREATE INDEX documents_by_content ON documents (content_hash);

CREATE TABLE texts (
    document INTEGER PRIMARY KEY,
    page_starts TEXT,                          -- a JSON array of offsets, where there are pages
    text TEXT NOT NULL
);
CREATE TABLE document_vectors (document INTEGER PRIMARY KEY, vector BLOB NOT NULL);  -- int8

CREATE TABLE passages (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL,
    start INTEGER NOT NULL,                    -- code points of the text
    stop INTEGER NOT NULL
);
CREATE TABLE passage_vectors (passage INTEGER PRIMARY KEY, vector BLOB NOT NULL);  -- int8
CREATE TABLE token_codes (passage INTEGER PRIMARY KEY, codes BLOB NOT NULL);  -- 16 bytes a token

CREATE TABLE deletions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    document INTEGER NOT NULL,
    first_passage INTEGER NOT NULL,
    passages INTEGER NOT NULL
);

{";".join((*FORMAT_2_TABLES, *FORMAT_3_TABLES))};

PRAGMA journal_mode = WAL;
"""
