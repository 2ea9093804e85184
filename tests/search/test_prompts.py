"""What a prompt needs of passages: a confidence, their context, no repeats and no crowding."""

import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt
from tiny_models import DEMO

from xlnet_retrieval import ConfigError, Document, Encoder, Index, ModelError, Section, read_corpus
from xlnet_retrieval.ranking import confidence
from xlnet_retrieval.search.passages.context import Context
from xlnet_retrieval.search.variety import parts_of

ANSWERED, UNANSWERED = "how do I restart the pump after a power cut", "who won the chess final"
RULE = (
    "The guard locks the gate of the north yard every evening, and hands the key to the clerk on "
    "duty. A visitor who stays longer waits {} minutes at the bell, and is {} let out by the {}."
)
OTHER = "Bicycles are kept in the shed behind the office, where the roof was mended last spring."


@pytest.fixture(scope="module")
def demo(encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("prompts") / "index", encoder) as index:
        index.add(read_corpus(DEMO / "corpus"))
        yield index


def passages_of(hits):
    return [passage for hit in hits for passage in hit.passages]


def holders(hits):
    return sorted(sorted([hit.id, *hit.passages[0].copies]) for hit in hits)


@pytest.mark.parametrize("mode", ["dense", "hybrid", "knrm"])
@pytest.mark.parametrize("among", [None, ["pump-manual.md"]])
def test_confidence_is_high_for_an_answer_and_low_without_one(demo, mode, among):
    def best(query):
        return max(p.confidence for p in passages_of(demo.search(query, mode=mode, among=among)))

    assert 0 <= best(UNANSWERED) < confidence.LOW < 0.5 < best(ANSWERED) <= 1


def test_a_passage_has_one_confidence_in_either_unit(demo):
    first, same = (demo.search(ANSWERED, unit=unit)[0] for unit in ("document", "passage"))

    assert first.passages[0] == same.passages[0]


def test_there_is_no_confidence_without_the_model(demo, index):
    index.add([Document("pending", OTHER)], words_only=True)
    found = [*demo.search("pump", mode="bm25"), *demo.similar("pump-manual.md")]

    assert {p.confidence for p in passages_of([*found, *index.search("shed")])} == {None}
    assert index.search("shed", min_confidence=0.01) == []


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_min_confidence_keeps_just_the_passages_that_reach_it(demo, unit):
    every, kept = (demo.search(ANSWERED, unit=unit, min_confidence=p) for p in (None, 0.05))

    assert passages_of(kept) == [p for p in passages_of(every) if p.confidence >= 0.05] != []
    assert demo.search(UNANSWERED, unit=unit, min_confidence=0.2) == []
    assert [h.id for h in demo.search(ANSWERED, passages=0, min_confidence=0.5)] == [every[0].id]


@pytest.mark.parametrize("more", [{"min_confidence": 1.5}, {"min_confidence": 0, "mode": "bm25"}])
def test_a_bad_min_confidence_is_named(demo, more):
    with pytest.raises(ConfigError, match="min_confidence"):
        demo.search("pump", **more)


def test_the_command_says_when_nothing_seems_to_answer(demo, cli):
    where = ("--index", demo.shards.head.folder)

    assert "Nothing seems to answer" in cli("search", UNANSWERED, *where).stderr
    assert "Nothing" not in cli("search", ANSWERED, *where).stderr
    assert cli("search", UNANSWERED, "--min-confidence", 0.3, "--json", *where).stdout == "[]\n"


def test_a_model_s_own_calibration_gives_its_confidence(ranking_folder, tmp_path):
    model = shutil.copytree(ranking_folder, tmp_path / "model")
    zeros = confidence.Calibration(*map(np.zeros_like, confidence.calibration_of(None)))
    profile = json.loads((model / "retrieval.json").read_text())
    (model / "retrieval.json").write_text(json.dumps(profile | {"confidence": zeros.to_json()}))
    with Index.create(tmp_path / "index", Encoder.load(model)) as index:
        index.add([Document("shed", OTHER)])

    with Index.open(tmp_path / "index") as index:
        assert index.search("shed")[0].passages[0].confidence == 0.5 * 0.5


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_a_table_s_row_comes_with_its_title_heading_and_header(index, tmp_path, suffix):
    rows = "".join(f"| part{n} | {n} | bay {n % 7} |\n" for n in range(120))
    text = f"# Stores\n\n## Spares\n\n| Part | Count | Place |\n|---|---|---|\n{rows}"
    page = MarkdownIt().enable("table").render(text)
    (tmp_path / f"stock.{suffix}").write_text(text if suffix == "md" else page)
    index.add(read_corpus(tmp_path / f"stock.{suffix}"))

    passage = index.search("part77", mode="bm25")[0].passages[0]

    path, header, *_ = passage.prompt_text.split("\n")
    assert (path, header.replace("|", " ").split()) == (
        "Stores > Spares",
        ["Part", "Count", "Place"],
    )
    assert passage.prompt_text.endswith(passage.text)
    assert "Count" not in passage.text


def test_any_lines_of_fenced_code_are_code_when_read_alone():
    text = (
        "Intro.\n\n```sh\ncode 1\ncode 2\n```\n\nprose\n\n~~~~\ncode 3\n```\ncode 4\n~~~~\nEnd.\n"
    )
    starts = [at + 1 for at, letter in enumerate(text) if letter == "\n"]
    context, parser = Context(text, "markdown"), MarkdownIt()
    for first in starts:
        for end in (at - 1 for at in starts if at - 1 > first):
            tokens = parser.parse(context.prompt_text("", (), first, end) + "\n\nNext passage")
            fenced = "".join(token.content for token in tokens if token.type == "fence")

            assert fenced.count("code") == text[first:end].count("code")
            assert "prose" not in fenced
            assert "Next" not in fenced


@pytest.mark.parametrize("mode", ["bm25", "knrm"])
@pytest.mark.parametrize("parts", [1, 3])
def test_a_passage_comes_once_and_names_its_copies(tmp_path, ranking_encoder, mode, parts):
    rule = RULE.format(10, "then", "porter")
    texts = dict.fromkeys("abcdef", rule) | {"g": RULE.format(10, "soon", "porter"), "h": OTHER}
    for part in range(parts):
        with Index.create(tmp_path / str(part), ranking_encoder) as index:
            index.add(Document(*pair) for pair in list(texts.items())[part::parts])

    with Index.open([tmp_path / str(part) for part in range(parts)], ranking_encoder) as index:
        query, options = "who locks the gate of the office", {"mode": mode, "unit": "passage"}
        assert holders(index.search(query, 3, **options)) == [list("abcdefg"), ["h"]]
        assert holders(index.search(query, 8, keep_duplicates=True, **options)) == [
            *map(list, texts)
        ]
        assert holders(index.search("gate", 1, mode="bm25", unit="passage")) == [list("abcdefg")]
        assert holders(index.search(query, mode=mode)).count(list("abcdef")) == 6


@pytest.mark.parametrize(
    ("query", "second"),
    [
        ("gate", RULE.format(20, "then", "porter")),
        ("gate", RULE.format(10, "not", "porter")),
        ("gate", RULE.format(10, "then", "Warden")),
        ("gate cook", RULE.format(10, "then", "cook")),
    ],
)
def test_passages_that_differ_in_what_may_be_asked_both_come(index, query, second):
    index.add([Document("a", RULE.format(10, "then", "porter")), Document("b", second)])

    assert holders(index.search(query, mode="bm25", unit="passage")) == [["a"], ["b"]]


def test_a_few_words_under_another_heading_are_no_copy(index):
    text = "Lamp\n\nThe default is off.\n\nBell\n\nThe default is off."
    sections = [Section(0, 1, "Lamp"), Section(text.index("Bell"), 1, "Bell")]
    index.add([Document("settings", text, sections=sections)])

    hits = index.search("default", mode="bm25", unit="passage")

    assert sorted(hit.passages[0].section for hit in hits) == [("Bell",), ("Lamp",)]


def test_a_changelog_does_not_crowd_out_the_manual(encoder, tmp_path):
    rng = random.Random(0)
    causes = ["a file vanished", "a link was broken", "the disk was full", "a name was too long"]
    fixes = ["is now returned", "is no longer returned", "was reported twice", "is now logged"]
    entries = (
        f"## Version 2.{n}\n\nFixed a bug: exit code 23 {rng.choice(fixes)} when "
        f"{rng.choice(causes)} during pass {n}."
        for n in range(30)
    )
    meanings = "- 0: success\n- 12: error in the data stream\n- 23: partial transfer due to error"
    files = shutil.copytree(DEMO / "corpus", tmp_path / "files")
    (files / "news.md").write_text("# Changelog\n\n" + "\n\n".join(entries))
    (files / "manual.md").write_text(f"# Manual\n\n{OTHER}\n\n## Exit values\n\n{meanings}")
    with Index.create(tmp_path / "index", encoder) as index:
        index.add(read_corpus(files))
        hits = index.search("What does exit code 23 mean?", 5, unit="passage")

    assert any("partial transfer" in passage.text for passage in passages_of(hits))
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_both_parts_of_a_question_are_served(demo):
    query = f"{ANSWERED}, and what is the overnight mooring fee for a sailing boat?"
    hits = demo.search(query, 3, unit="passage")

    for part in parts_of(query):
        (best,) = demo.search(part, 1, unit="passage")
        (same,) = (hit for hit in hits if hit.passages[0].text == best.passages[0].text)
        explained = demo.explain(query, same.id, k=3, start=same.passages[0].start)
        assert explained.score == pytest.approx(same.score)
    assert len(parts_of(query)) == 2
    assert parts_of("how do salt and pepper differ, and why") == []


def test_the_row_with_the_query_s_figure_is_chosen(encoder, folder):
    rows = "\n".join(f"server\t{1000 + 125 * n:,} GB\tkept in the basement" for n in range(60))
    with Index.create(folder, encoder) as index:
        index.add([Document("quotas", f"Host\tQuota\tPlace\n{rows}")])

        for size in (2875, 4125, 7750):
            assert f"{size:,}" in index.search(f"host with {size} GB")[0].passages[0].text


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    """A random cross-encoder."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    folder, letters = tmp_path_factory.mktemp("reranker"), "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = BertConfig(
        vocab_size=len(pieces), num_hidden_layers=1, num_labels=1, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    BertForSequenceClassification(config).save_pretrained(folder)
    return str(folder)


def test_a_reranker_s_scores_are_added_to_the_first_hits(demo, reranker, tmp_path):
    import torch
    from sentence_transformers import CrossEncoder

    before, after = (
        demo.search(ANSWERED, 12, unit="passage", reranker=r) for r in (None, reranker)
    )
    pairs = [(ANSWERED, hit.passages[0].prompt_text) for hit in before[:10]]
    logits = CrossEncoder(reranker).predict(pairs, activation_fn=torch.nn.Identity())
    scores = {hit.passages[0].text: hit.score for hit in after}
    gains = [scores[hit.passages[0].text] - hit.score for hit in before[:10]]

    assert np.corrcoef(gains, logits)[0, 1] == pytest.approx(1)
    assert [hit.score for hit in after] == sorted(scores.values(), reverse=True)
    assert after[10:] == before[10:]
    assert demo.search(ANSWERED, 2, unit="passage", reranker=reranker) == after[:2]
    whole = demo.search(ANSWERED, reranker=reranker)
    assert demo.search(ANSWERED, passages=0, reranker=reranker) == [
        replace(hit, passages=[]) for hit in whole
    ]
    with pytest.raises(ModelError, match="cannot load the reranker"):
        demo.search(ANSWERED, reranker=str(tmp_path))
    CrossEncoder(reranker).model.bert.save_pretrained(shutil.copytree(reranker, tmp_path / "body"))
    with pytest.raises(ModelError, match="one score for a pair"):
        demo.search(ANSWERED, reranker=str(tmp_path / "body"))
