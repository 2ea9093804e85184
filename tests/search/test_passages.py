"""Which passage a hit shows, and how much of the text around it."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
from tiny_models import DEMO, PROSE

from xlnet_retrieval import ConfigError, Document, Encoder, Index, Section, read_corpus
from xlnet_retrieval.cli.hits import print_hits
from xlnet_retrieval.corpus.formats.builder import TextBuilder
from xlnet_retrieval.ranking import passages
from xlnet_retrieval.search.passages.excerpts import (
    _BLOCK_BREAK,
    LONG,
    Layout,
    _block_start,
    _next_break,
    excerpts,
)
from xlnet_retrieval.search.passages.outline import Outline

every_mode = pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
SENTENCES = [" ".join(s.split()) + "." for s in PROSE.split(".") if 5 < len(s.split()) < 30]
SETTINGS = {
    "checkpoint_flush_after": "Whenever more than this amount has been written while performing "
    "a checkpoint, force the writes to storage. The default is 256kB.",
    "checkpoint_timeout": "Maximum time between automatic checkpoints. If this value is given "
    "without units, it is taken as seconds. The valid range is between 30 seconds and one day. "
    "A longer time makes recovery after a crash slower, since more of the log must be replayed, "
    "so weigh that against the load of writing. The default is five minutes.",
    "checkpoint_warning": "Write a message to the log if checkpoints come closer together than "
    "this, which suggests that max_wal_size ought to be raised. The default is 30 seconds.",
    "checkpoint_completion_target": "The target of checkpoint completion, as a fraction of the "
    "time between checkpoints. The default is 0.9.",
    "archive_timeout": "Forces a switch to a new log file after this time. The default value is 0.",
}


def manual():
    page = TextBuilder()
    page.heading("Server Configuration", 1)
    page.heading("Checkpoints", 2)
    for name, meaning in SETTINGS.items():
        page.heading(name, 3)
        page.paragraph(meaning)
    content = page.content()
    return Document("settings", content.text, sections=content.sections)


@pytest.fixture(scope="module")
def demo(encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("passages") / "index", encoder) as index:
        index.add([*read_corpus(DEMO / "corpus"), manual()])
        yield index


@every_mode
def test_a_setting_s_default_is_found_under_its_own_heading(demo, mode):
    best = demo.search("What is the default of checkpoint_timeout?", mode=mode)[0].passages[0]

    assert best.section == ("Server Configuration", "Checkpoints", "checkpoint_timeout")
    assert best.text == f"checkpoint_timeout\n\n{SETTINGS['checkpoint_timeout']}"


@every_mode
@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_passage_chosen_under_a_phrase_holds_it(demo, mode, unit):
    hits = demo.search("default value", phrase="max_wal_size", mode=mode, unit=unit)

    assert [["max_wal_size" in p.text for p in hit.passages] for hit in hits] == [[True]]


def test_words_that_name_the_document_do_not_pull_the_passage_to_its_opening(encoder, folder):
    opening = "Supply Agreement between Harrow Mills Limited and Kestrel Foods Incorporated."
    clause = "This contract shall terminate on 30 June 2031, unless the parties renew it."
    filler = random.Random(0).sample(SENTENCES, 60)
    paragraphs = [" ".join(filler[at : at + 4]) for at in range(0, 60, 4)]
    text = "\n\n".join([opening, *paragraphs[:9], clause, *paragraphs[9:]])
    with Index.create(folder, encoder) as index:
        index.add([Document("supply", text), *read_corpus(DEMO / "corpus" / "pump-manual.md")])

        (hit,) = index.search(f"{opening} When does it expire?", 1)

    assert clause in hit.passages[0].text


@every_mode
def test_passages_as_hits_are_in_order_and_apart(demo, mode):
    hits = demo.search("water in the pump", 12, mode=mode, unit="passage")

    assert [len(hit.passages) for hit in hits] == [1] * 12
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert len({hit.id for hit in hits}) < 12
    spans = sorted((hit.id, hit.passages[0].start, hit.passages[0].end) for hit in hits)
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(spans))
    assert demo.search("water in the pump", 5, mode=mode, unit="passage") == hits[:5]


@pytest.mark.parametrize("unit", ["document", "passage"])
@pytest.mark.parametrize("budget", [250, 400, 1000])
def test_a_budget_takes_whole_passages_best_first(demo, encoder, unit, budget):
    def passages(**options):
        hits = demo.search("why did the ferry lose power", 30, unit=unit, **options)
        return [passage for hit in hits for passage in hit.passages]

    everything, kept = passages(), passages(budget=budget)
    sizes = [len(encoder.embed_tokens(p.prompt_text).ids) for p in everything[: len(kept) + 1]]

    assert kept == everything[: len(kept)] != []
    assert sum(sizes[:-1]) <= budget < sum(sizes)


def test_in_mode_dense_the_first_score_is_the_cosine_that_min_similarity_tests(demo):
    (hit,) = demo.search("flood damage", 1, mode="dense")
    scores = [passage.score for passage in hit.passages]

    assert scores == sorted(scores, reverse=True)
    for margin, found in ((-1e-4, 1), (1e-4, 0)):
        least = scores[0] + margin
        assert len(demo.search("flood damage", among=hit.id, min_similarity=least)) == found


def test_bad_units_and_budgets_are_named(demo):
    for options in ({"unit": "page"}, {"budget": 0}, {"budget": "9"}):
        with pytest.raises(ConfigError, match=next(iter(options))):
            demo.search("pump", **options)


def test_a_hit_names_its_file_and_line(demo):
    hit = demo.search("how do I restart the pump after a power cut")[0]
    lines = (DEMO / "corpus" / hit.id).read_text(encoding="utf-8").split("\n")

    assert hit.source == str(DEMO / "corpus" / "pump-manual.md")
    for passage in hit.passages:
        assert passage.text.split("\n")[0] in lines[passage.line - 1]
    assert demo.search("checkpoint_timeout")[0].source is None


def test_the_commands_write_and_score_passages(demo, cli, tmp_path):

    start = manual().text.index("five minutes")
    span = {"query-id": "1", "corpus-id": "settings", "start": start, "end": start + 12}
    (tmp_path / "spans.jsonl").write_text(json.dumps(span))
    (tmp_path / "queries.tsv").write_text("1\tdefault of checkpoint_timeout\n")
    where = ("--index", demo.shards.head.folder, "--unit", "passage", "--mode", "bm25")

    cli("run", "queries.tsv", "--output", "run.jsonl", "-k", "3", *where)

    first = json.loads((tmp_path / "run.jsonl").read_text().splitlines()[0])
    assert first["start"] < start < first["end"]
    assert "1.0000" in cli("evaluate", "run.jsonl", "--spans", "spans.jsonl").stdout
    shown = cli("search", "default of checkpoint_timeout", "-k", "1", *where).stdout
    assert "Checkpoints › checkpoint_timeout" in shown


def test_a_terminal_shows_the_place_a_link_and_a_table_s_rows(index, tmp_path, monkeypatch, capsys):
    text = "Boiler\n\nPart\tMaximum bar\nValve\t1.2\n\t3"
    file = tmp_path / "boiler manual.pdf"
    sections = [Section(0, 1, "Boiler")]
    index.add([Document("b", text, source=str(file), page_starts=(0,), sections=sections)])
    for name, value in (("FORCE_COLOR", "1"), ("TERM", "xterm")):
        monkeypatch.setenv(name, value)

    print_hits(index.search("valve", mode="bm25"), lambda _: [])

    shown = capsys.readouterr().out
    assert f"{file.as_uri()}#page=1" in shown and "Boiler, page 1" in shown
    assert all(row in shown for row in ("Part  │ Maximum bar", "Valve │ 1.2", "      │ 3"))


@pytest.mark.parametrize("seed", range(25))
def test_excerpts_keep_within_sections_and_pages_and_show_rows_whole(seed):
    rng, page = random.Random(seed), TextBuilder()
    page.page()
    for _ in range(40):
        match rng.choice(["heading", "page", "rows", "paragraph", "paragraph", "paragraph"]):
            case "heading":
                page.heading(rng.choice(SENTENCES)[:30], 1)
                page.paragraph(rng.choice(SENTENCES))
            case "page":
                page.page()
            case "rows":
                for _ in range(rng.randint(1, 9)):
                    page.row(rng.sample(SENTENCES, 2))
            case _:
                page.paragraph(" ".join(rng.sample(SENTENCES, rng.randint(1, 14))))
    content = page.content()
    text, outline = content.text, Outline(content.sections)
    gaps = [at for at in range(len(text)) if text[at] == " "]
    cuts = sorted({0, len(text), *outline.starts, *gaps[::45]})
    layout = Layout(text, np.array(list(pairwise(cuts))), outline, content.page_starts)

    found = list(excerpts(layout, np.array([rng.random() for _ in cuts[1:]])))

    assert all(a.end <= b.start for a, b in pairwise(sorted(found)))
    assert sum(end - start for start, end, *_ in found) > 0.8 * len(text)
    for start, end, *_ in found:
        assert not any(start < at < end for at in (*outline.starts, *content.page_starts))
        assert end - start <= LONG + 420 and text[start:end] == text[start:end].strip()
    start, end, *_ = found[0]
    first, last = text.rfind("\n", 0, start) + 1, f"{text}\n".index("\n", end)
    assert "\t" not in text[first:].partition("\n")[0] or start == first
    assert "\t" not in text[:last].rpartition("\n")[2] or end == last


@pytest.mark.parametrize("seed", range(5))
def test_block_breaks_are_those_that_a_scan_of_every_character_finds(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["\n", "\n", " ", " ", ".", "a", "B", "- ", "|", "\t", "1"], k=3000))
    for start in rng.sample(range(3000), 40):
        end = start + rng.randrange(300)
        scanned = [found.span() for found in _BLOCK_BREAK.finditer(text, start, end)]
        following = _next_break(text, start, end)
        assert scanned[:1] == ([following.span()] if following else [])
        if not text[last := min(end, len(text)) - 1].isspace() and start <= last:
            before = max((stop for _, stop in scanned if stop <= last), default=start)
            found = _block_start(text, start, (last, end))
            assert text[found:end].lstrip() == text[before:end].lstrip()


def test_a_hit_s_passages_do_not_depend_on_the_hits_below_it(demo):
    query = "why did the ferry lose power"
    every = demo.search(query, k=9)

    for k in (1, 4):
        assert demo.search(query, k=k) == every[:k]


def cut_by_length(text):
    cuts = sorted({0, len(text), *[at for at in range(len(text)) if text[at] == " "][::45]})
    layout = Layout(text, np.array(list(pairwise(cuts))), Outline([]))
    return layout, np.random.default_rng(0).random(len(cuts) - 1)


def test_lines_of_long_code_are_shown_whole():
    lines = [f"value_{n} = compute(first, second, {n}) + other * 3" for n in range(200)]
    text = "\n".join(["```", *lines, "```"])

    shown = [text[start:end] for start, end, *_ in excerpts(*cut_by_length(text))]

    assert len(shown) > 10
    assert {line for part in shown for line in part.split("\n")} <= {*lines, "```"}


def test_an_excerpt_of_one_long_line_looks_only_nearby():
    class Watched(str):
        def rfind(self, part, start, end):
            looked.append(end - start)
            return super().rfind(part, start, end)

    looked = []
    layout, scores = cut_by_length(Watched("The pump stopped again in the night. " * 1000))

    assert len(list(excerpts(layout, scores))) > 50
    assert sum(size > 2000 for size in looked) < 10  # at the line's end


def test_the_part_of_a_passage_on_another_page_comes_last_with_the_lowest_score():
    layout = Layout("one two three four", np.array([[0, 13], [14, 18]]), Outline([]), (0, 4, 14))

    found = [
        (layout.text[e.start : e.end], e.score) for e in excerpts(layout, np.array([0.9, 0.1]))
    ]

    assert found == [("two three", 0.9), ("four", 0.1), ("one", 0.1)]


def test_bm25_gives_every_passage_that_matches(index):
    page = TextBuilder()
    for number in range(50):
        page.heading(f"Part {number}", 1)
        page.paragraph("Oil the pump. " * (1 + number % 3))
    content = page.content()
    index.add([Document("parts", content.text, sections=content.sections)])

    def found(k):
        return index.search("pump", k, mode="bm25", unit="passage", among="parts")

    assert len({hit.passages[0].section for hit in found(None)}) == 50
    assert found(40) == found(None)[:40]
    (hit,) = index.search("pump", mode="bm25", among="parts", passages=10**30)
    assert len(hit.passages) == 50


@every_mode
def test_each_grid_explains_the_passage_in_its_place(demo, mode):
    query = "water in the pump"
    for hit in demo.search(query, 3, mode=mode):
        grids = demo.explain(query, hit.id, k=3, mode=mode).grids

        assert len(grids) >= len(hit.passages) > 0
        for grid, passage in zip(grids, hit.passages, strict=False):
            assert grid.start < passage.end and passage.start < grid.end


def test_a_budget_keeps_a_hit_that_has_no_passage(index):
    index.add([Document("bare", "", "Kittiwake")])

    assert [hit.id for hit in index.search("kittiwake", mode="bm25", budget=100)] == ["bare"]


def test_control_characters_do_not_reach_a_terminal(index, cli, monkeypatch):

    text = "Kittiwake \x9b2J\r\n\r\n- one\r\n- two\r\n- three"
    index.add([Document("list", text)])
    search = ("search", "kittiwake", "--mode", "bm25", "--index", index.shards.head.folder)
    monkeypatch.setenv("FORCE_COLOR", "1")

    as_json, shown = cli(*search, "--json").stdout, cli(*search).stdout

    assert "\x9b" not in as_json + shown
    assert json.loads(as_json)[0]["passages"][0]["text"] == text
    assert "- two" in shown and shown.count("\ufffd") == 1


def test_a_model_s_own_passage_ranker_chooses_its_passages(ranking_encoder, tmp_path):
    ranking_encoder.save(folder := tmp_path / "model")
    profile = json.loads((folder / "retrieval.json").read_text())
    weights = {name: 0 * values for name, values in passages.default_weights().items()}
    weights["passage"][passages.PASSAGE_FEATURES.index("first")] = 50
    profile["passage_ranker"] = passages.weights_to_json(weights)
    (folder / "retrieval.json").write_text(json.dumps(profile))
    with Index.create(tmp_path / "index", Encoder.load(folder, device="cpu")) as index:
        index.add([Document("prose", PROSE[:3000])])

    with Index.open(tmp_path / "index") as index:
        best = index.search(PROSE[2000:2100])[0].passages[0]

    assert (best.start, best.score) == (0, pytest.approx(1))
