"""Many queries at once give what each gives alone, also through worker processes."""

import random
import threading
import time

import psutil
import pytest
from tiny_models import PROSE

from xlnet_retrieval import Document, Encoder, Index, InputError
from xlnet_retrieval.index import search_workers, searching
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.storage.vectors.protocol import Vectors

WORDS = PROSE.split()


def texts(count, length, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=length)) for _ in range(count)]


QUERIES = texts(12, 4, 1)


@pytest.fixture
def index(tmp_path, tiny_encoder):
    with Index.create(tmp_path / "index", tiny_encoder) as made:
        twice = texts(260, 12, 0) * 2  # so that cosines tie
        made.add(Document(str(n), text, metadata={"n": n}) for n, text in enumerate(twice))
        yield made


@pytest.fixture
def batches(monkeypatch):
    """The number of queries in each search of the vectors."""
    sizes, real = [], Vectors.nearest_documents

    def counting(vectors, queries, *arguments):
        sizes.append(len(queries))
        return real(vectors, queries, *arguments)

    monkeypatch.setattr(Vectors, "nearest_documents", counting)
    return sizes


def scores(found):
    return [pytest.approx({hit.id: hit.score for hit in hits}, abs=1e-4) for hits in found]


@pytest.mark.parametrize("where", [None, "n > 99"])
@pytest.mark.parametrize("mode", ["dense", "hybrid"])
def test_the_vectors_are_searched_once_for_a_batch(index, batches, mode, where):
    together = index.search_many(QUERIES, 100, mode=mode, where=where, passages=0)

    assert batches == [len(QUERIES)]
    alone = [index.search(query, 100, mode=mode, where=where, passages=0) for query in QUERIES]
    assert [{hit.id: hit.score for hit in hits} for hits in together] == scores(alone)


def test_what_another_process_prepared_is_used_only_while_it_holds(index, batches):
    options = SearchOptions(mode="dense", passages=0)
    asked = index.shards, QUERIES, options, Selection.of(options)
    expected = searching.search(*asked)
    prepared = searching.prepare(*asked)
    batches.clear()

    assert searching.search(*asked, prepared) == expected
    assert not batches

    index.add([Document("new", QUERIES[0])])
    assert searching.search(*asked, prepared)[0][0].id == "new"
    other_model = prepared._replace(reading=("other", "english"), queries=[])
    assert searching.search(*asked, other_model)[0][0].id == "new"


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_many_queries_go_to_workers_too_which_then_end(index, monkeypatch, caplog, device):
    options = {"where": "n > 5 or nn = 1", "mode": "hybrid", "passages": 0}
    expected = [index.search(query, **options) for query in QUERIES] * 8
    jobs, send, search = [], search_workers.Subprocess.send, searching.search

    def after_the_worker_has_started(group, queries, *rest):
        deadline = time.monotonic() + 120
        while not (len(jobs) > 1 or (queries[0] != QUERIES[0] and started.wait(0.05))):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return search(group, queries, *rest)

    started, give_back = threading.Event(), search_workers.IdleWorkers.give_back
    monkeypatch.setattr(Encoder, "device", device)  # on a GPU, this process encodes for all
    monkeypatch.setattr(searching, "search", after_the_worker_has_started)
    for name, value in {"thread_count": lambda: 2, "QUERIES_A_CORE": 8}.items():
        monkeypatch.setattr(search_workers, name, value)
    monkeypatch.setattr(
        search_workers.Subprocess, "send", lambda w, j: jobs.append(j) or send(w, j)
    )
    monkeypatch.setattr(
        search_workers.IdleWorkers, "give_back", lambda *given: give_back(*given) or started.set()
    )

    caplog.clear()
    found = index.search_many(QUERIES * 8, **options)

    assert [{hit.id: hit.score for hit in hits} for hits in found] == scores(expected)
    assert len(jobs) > 1 and all((job.prepared is None) == (device == "cpu") for job in jobs)
    assert caplog.text.count("'nn'") == 1
    assert not [c for c in psutil.Process().children() if "search_workers" in str(c.cmdline())]


def test_a_bad_query_among_many_is_refused_before_any_is_searched(index, batches):
    with pytest.raises(InputError, match="the query is empty"):
        index.search_many([*QUERIES * 30, " "])

    assert not batches
