"""A whole search under a filter that keeps 10 documents: among 1,000,000 against among 10,000.

python benchmarks/filters.py --work DIR

The documents are made up, with one passage each and random vectors, and are written in bulk. The
indexes are kept in DIR, so a rerun only measures. It takes 2 GB of disk. Times are CPU time.
"""

import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import tantivy
from scale import alternated, ratio

from xlnet_retrieval import Encoder, Index
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.storage import fields
from xlnet_retrieval.storage.lexical import bm25, files
from xlnet_retrieval.storage.lexical.analysis import analyzer
from xlnet_retrieval.storage.vectors import ivf_files

QUERY = "harbour dues for the ferry"
FILTERS = (
    "batch = 500",
    "state != 'done'",
    "type = 'md' and batch = 500",
    "batch >= 500 and batch < 501",
    "path like 'notes/500/%'",
)
# Every document holds the query's words, so no list of postings is short.
FILL = """
CREATE TEMP VIEW numbers AS
    WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {count})
    SELECT n FROM up;
INSERT INTO documents SELECT n, 'd' || n, '', json_object(
        'type', 'md', 'batch', n / 10, 'path', 'notes/' || (n / 10) || '/' || n || '.md',
        'state', iif(n % ({count} / 10), 'done', 'open')
    ), '', CAST(n AS BLOB), n, 1, 8, NULL FROM numbers;
INSERT INTO texts SELECT n, NULL, 'The ferry paid harbour dues at berth ' || (n % 89) FROM numbers;
INSERT INTO passages SELECT document, document, 0, length(text) FROM texts;
INSERT INTO passage_vectors SELECT n, randomblob({width}) FROM numbers;
INSERT INTO document_vectors SELECT * FROM passage_vectors;
INSERT INTO token_codes SELECT n, randomblob(8 * 16) FROM numbers;
INSERT OR REPLACE INTO settings VALUES ('encoded_up_to', '{count}');
"""


def build(folder: Path, count: int, encoder: Encoder) -> None:
    with Index.create(folder, encoder) as index:
        with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
            database.executescript(FILL.format(count=count, width=encoder.dimension))
            fields.rebuild(database)
            with index.shards.head.store.snapshot() as snapshot:
                state = files.State.of(snapshot)
            write_inverted(state.folders(folder / "lexical"), database)
        state.write(folder / "lexical")
        ivf_files.EXACT_PASSAGES = count + 1  # ten documents are scored exactly in any case
        index.shards.head.views.save()


def write_inverted(folders: list[Path], database: sqlite3.Connection) -> None:
    """With one passage a document, the indexes of documents, windows and passages are equal."""
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    folders[0].mkdir(parents=True)
    inverted = tantivy.Index(bm25.SCHEMA, str(folders[0]))
    inverted.register_tokenizer(bm25.TOKENIZER, analyzer())
    writer = inverted.writer(num_threads=1)
    for number, text in database.execute("SELECT document, text FROM texts"):
        writer.add_document(tantivy.Document(document=number, passage=number, text=text))
    writer.commit()
    writer.wait_merging_threads()
    for folder in folders[1:]:
        shutil.copytree(folders[0], folder)


@click.command(cls=Reporting, help=__doc__)
@click.option("--work", required=True, type=click.Path(path_type=Path))
@click.option("--documents", default=1_000_000, show_default=True, help="In the larger index.")
@click.option("--rounds", default=5, show_default=True)
def main(work: Path, documents: int, rounds: int) -> None:
    encoder, folders = Encoder.load(device="cpu"), []
    for count in (10_000, documents):
        folders.append(folder := work / str(count))
        if not folder.exists():
            shutil.rmtree(draft := work / "draft", ignore_errors=True)
            build(draft, count, encoder)
            draft.rename(folder)
    timed = partial(alternated, rounds=rounds, clock=time.process_time)
    with Index.open(folders[0], encoder) as small, Index.open(folders[1], encoder) as large:
        cases = [{"where": where} for where in FILTERS]
        cases += [cases[0] | {"mode": "bm25"}, cases[0] | {"phrase": "harbour dues"}]
        for options in cases:
            searches = [partial(index.search, k=20, **options) for index in (small, large)]
            assert [len(search(QUERY)) for search in searches] == [10, 10]
            print(*options.values(), ratio(timed(searches, [QUERY] * 4)), sep="\t")
        values = timed([small.field_values, large.field_values], ["type", "batch", "path"])
        print("field_values", ratio(values), sep="\t")


if __name__ == "__main__":
    main()
