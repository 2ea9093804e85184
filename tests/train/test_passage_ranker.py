"""Fitting the passage ranker, and tuning it on a user's answer spans."""

import json
import random

import numpy as np
import pytest
import torch
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, Index, InputError, train_ranker
from xlnet_retrieval.ranking import passages

WORDS = "ferry pump wall tide lamp bread harbour engine council keeper storm valve".split()  # noqa: SIM905
SENTENCES = [" ".join(s.split()) + "." for s in PROSE.split(".") if 12 < len(s.split()) < 30]
ABSTRACT = "This report is in three parts, and its finding is stated here at the very start."


def report(word, number):
    body = random.Random(number).sample([s for s in SENTENCES if word not in s], 24)
    body[14] = f"Here is much talk of the {word} and again of the {word}, which settles nothing."
    return Document(f"{word}{number}", "\n\n".join([ABSTRACT, *body]))


# These judges always want the abstract, never the passage that has the query's word.
DOCUMENTS = [report(word, number) for number, word in enumerate(WORDS * 4)]
QUERIES = {d.id: f"talk of the {d.id.rstrip('0123456789')} {n}" for n, d in enumerate(DOCUMENTS)}
SPANS = {d.id: [(d.id, 0, len(ABSTRACT))] for d in DOCUMENTS}


@pytest.fixture
def reports(request, folder, tiny_encoder):
    with Index.create(folder, tiny_encoder, shards=getattr(request, "param", None)) as index:
        index.add(DOCUMENTS)
        yield index


@pytest.mark.parametrize("reports", [None, 2], indirect=True, ids=["plain", "sharded"])
def test_a_user_s_spans_change_which_passage_is_shown(reports, folder):
    def abstracts_first(index):
        found = (index.search(QUERIES[name], among=name, mode="hybrid") for name in QUERIES)
        return sum(hits[0].passages[0].start == 0 for hits in found)

    before = abstracts_first(reports)

    result = train_ranker(reports, QUERIES, spans=SPANS, folds=2)

    assert (result.queries, result.stored) == (len(QUERIES), True)
    assert result.after > result.before
    record = json.loads((folder / "passage-ranker-provenance.json").read_text())
    assert record["inputs"].keys() == {"queries", "spans", "corpus", "model"}
    with Index.open(folder, reports.encoder) as reopened:
        assert abstracts_first(reopened) > before


def test_the_command_reads_spans_and_a_dry_run_stores_nothing(reports, folder, cli, tmp_path):
    names = list(QUERIES)[:6]
    (tmp_path / "q.tsv").write_text("".join(f"{n}\t{QUERIES[n]}\n" for n in names))
    rows = ({"query-id": n, "corpus-id": n, "start": 0, "end": 9} for n in names)
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ("train-ranker", "--queries", "q.tsv", "--index", folder, "--folds", 2)

    said = cli(*command, "--spans", "s.jsonl", "--dry-run")

    assert "answer@1 before" in said.stdout and "unchanged" in said.stderr
    assert "--qrels, or --spans" in cli(*command, status=2).stderr


def test_spans_that_do_not_fit_are_named(reports):
    with pytest.raises(InputError, match="'ferry0' has a span from 99,999"):
        train_ranker(reports, QUERIES, spans=SPANS | {"ferry0": [("ferry0", 99_999, 100_000)]})
    with pytest.raises(ConfigError, match="do not apply to spans"):
        train_ranker(reports, QUERIES, spans=SPANS, plain=True)


def test_torch_scores_a_padded_batch_as_numpy_scores_one_query():
    rng, weights = np.random.default_rng(0), passages.default_weights()
    sizes = (passages.TOKEN_FEATURES, passages.PAIR_FEATURES, passages.PASSAGE_FEATURES)
    shapes = zip(((5,), (5, 7), (7,)), map(len, sizes), strict=True)
    tokens, pairs, own = (rng.random((*lead, size), np.float32) for lead, size in shapes)

    batch = passages.Features(*(torch.from_numpy(part)[None] for part in (tokens, pairs, own)))
    tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
    padded = passages.score(tensors, batch, torch.tensor([[1.0, 1, 1, 0, 0]]))

    alone = passages.score(weights, passages.Features(tokens[:3], pairs[:3], own))
    np.testing.assert_allclose(padded[0], alone, atol=1e-4)
