import base64
import json
import random
import re
import sys
from itertools import pairwise

import numpy as np
import pytest
from tiny_models import PROSE

from xlnet_retrieval import Document, write_embeddings
from xlnet_retrieval.corpus.formats.builder import TextBuilder
from xlnet_retrieval.encoder.plan import (
    LONGEST_RUN,
    LONGEST_WHOLE,
    _cut_scores,
    overlong_run_error,
    plan_document,
)
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import JsonTokenizer, load_tokenizer
from xlnet_retrieval.records import Section
from xlnet_retrieval.text import SENTENCE_GAP

WORDS = [word for word in PROSE.split() if word[0].isalpha()]
LENGTH = 32
WALK = WalkSettings(layer=0, passage_length=LENGTH)


def test_the_places_to_cut_are_those_that_the_patterns_find():
    rng, spaces = random.Random(0), [c for c in map(chr, range(sys.maxunicode)) if c.isspace()]
    pieces = [*spaces, *" \n" * 12, *".!?…\"'”’)]。！？a1é😀\u200b" * 2, "Mr", "e.g", "Mrs", "\n\n"]
    for size in [*range(20)] * 150:
        text = "".join(rng.choices(pieces, k=size))
        starts = np.array(sorted(rng.sample(range(len(text)), len(text) * 3 // 4)), np.int64)
        expected = np.zeros(len(starts) + 1, np.int8)
        for rank, gap in enumerate((re.compile(r"\s+"), re.compile(r"\n\s*"), SENTENCE_GAP), 1):
            expected[starts.searchsorted([match.end() for match in gap.finditer(text)])] = rank

        assert _cut_scores(text, np.stack([starts, starts + 1], 1)).tolist() == expected.tolist(), (
            text
        )


def test_the_title_opens_the_first_passage_and_moves_no_offset(tiny_folder):
    tokenizer, text = load_tokenizer(tiny_folder), PROSE[:1500]
    title = tokenizer.encode("Tide tables").ids.tolist()

    plain, titled = (
        plan_document(tokenizer, Document("a", text, t), WalkSettings(layer=0, passage_length=32))
        for t in ("", "Tide tables")
    )

    assert titled.ids.tolist() == title + plain.ids.tolist()
    assert titled.title_tokens == len(title)
    assert titled.bounds.tolist() == [0, *(plain.bounds[1:] + len(title))]
    assert titled.offsets.tolist() == plain.offsets.tolist()
    assert titled.token_offsets.tolist() == [[0, 0]] * len(title) + plain.token_offsets.tolist()


@pytest.mark.parametrize("kind", ["x", "base64"])
def test_a_huge_line_of_data_is_skipped_and_its_neighbours_kept(tiny_encoder, tmp_path, kind):
    line = base64.b64encode(random.Random(0).randbytes(LONGEST_RUN)).decode()
    texts = {"a": "red kite", "b": line if kind == "base64" else "x" * len(line), "c": "low tide"}
    skipped = []

    documents = [Document(*pair) for pair in texts.items()]
    write_embeddings(tmp_path / "v.npy", documents, tiny_encoder, on_skip=skipped.append)

    rows = (tmp_path / "v.ids.jsonl").read_text().splitlines()
    assert [json.loads(row)["id"] for row in rows] == ["a", "c"]
    assert len(skipped) == 1
    assert "'b': it has over 1,000,000 characters" in str(skipped[0])


@pytest.mark.parametrize("unit", ["東京。", "tide ", "x" * LONGEST_RUN + "\n"], ids=len)
def test_long_text_below_the_limit_is_kept(unit):
    assert overlong_run_error(Document("a", unit * (3 * LONGEST_RUN // len(unit)))) is None


@pytest.fixture(scope="module", params=["sentencepiece", "wordpiece", "metaspace"])
def tokenizer(request, tiny_folder):
    """Their offsets differ: a token may have no width, or hold the space before it."""
    if request.param == "sentencepiece":
        return load_tokenizer(tiny_folder)
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

    made = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if request.param == "metaspace":
        made.normalizer = normalizers.Replace(Regex(r"\s+"), " ")
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["[UNK]", "[SEP]", "[CLS]"]
    made.train_from_iterator(
        [PROSE], trainers.WordPieceTrainer(vocab_size=800, special_tokens=special)
    )
    return JsonTokenizer(made.to_str().encode())


def passages(tokenizer, text, *sections):
    """`sections` are (where it starts in the text, its heading)."""
    marks = [Section(text.index(start), 1, heading) for start, heading in sections]
    plan = plan_document(tokenizer, Document("a", text, sections=marks), WALK)
    return [text[start:end].strip() for start, end in plan.offsets]


def manual(rng):
    """A document, its rows and lines of code, and whether each heading is directly below one."""
    builder, lines, stacked, last = TextBuilder(), [], [], None

    def words(most):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))

    for number in range(40):
        kind = rng.choice(["heading", "paragraph", "row", "code"]) if number < 39 else "paragraph"
        if kind == "heading" and (last != "heading" or not stacked[-1]):
            builder.heading(words(4), rng.randint(1, 3))
            stacked.append(last == "heading")
        elif kind == "row":
            for _ in range(rng.randint(1, 5)):
                lines.append(f"r{len(lines)}\t{words(6)}.\t{words(6)}")
                builder.row(lines[-1].split("\t"))
        elif kind == "code":
            lines += (code := [f"c{len(lines) + n} {words(12)}" for n in range(rng.randint(1, 5))])
            builder.code("\n".join(code))
        else:
            kind = "paragraph"
            builder.paragraph(words(80))
        last = kind
    content = builder.content()
    return Document("a", content.text, "Title", sections=content.sections), lines, stacked


@pytest.mark.parametrize("seed", range(8))
def test_passages_respect_headings_rows_and_code_and_lose_no_token(tokenizer, seed):
    document, lines, stacked = manual(random.Random(seed))
    text, plan = document.text, plan_document(tokenizer, document, WALK)
    spans = plan.offsets.tolist()

    flat = plan_document(tokenizer, Document("a", text, "Title"), WALK)
    assert plan.ids.tolist() == flat.ids.tolist()
    assert (plan.bounds[0], plan.bounds[-1]) == (0, len(plan.ids))
    assert np.diff(plan.bounds).min() > 0
    assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())
    for section, is_stacked in zip(document.sections, stacked, strict=True):
        ((start, end),) = [(a, b) for a, b in spans if a <= section.start < b]
        assert (start == section.start) != is_stacked
        assert text[section.start + len(section.heading) : end].strip()
    for line in lines:
        assert any(line in text[a:b] for a, b in spans), line


@pytest.mark.parametrize("seed", range(5))
def test_sections_that_start_anywhere_give_ordered_passages_with_every_token(tokenizer, seed):
    rng, text = random.Random(seed), f"  {PROSE[:600]}\0 "
    starts = sorted([*rng.choices(range(len(text)), k=60), 1, 1, len(text)])
    document = Document("a", text, sections=[Section(at, 1, "Absent") for at in starts])

    plan = plan_document(tokenizer, document, WALK)

    assert (plan.bounds[-1], np.diff(plan.bounds).min() > 0) == (len(plan.ids), True)
    assert all(a <= b for a, b in pairwise(plan.offsets.ravel()))
    covered = "".join(text[a:b] for a, b in plan.offsets)
    assert list(filter(str.isalnum, covered)) == list(filter(str.isalnum, text))


@pytest.mark.parametrize(
    "top",
    ["# Tides", "## [Tides](t.md) {#t}", "Tides\n=====", "~~~~~\nTides\n~~~~~", "2.1 TIDES:"],
)
def test_a_heading_directly_above_another_stays_with_the_next_text(tokenizer, top):
    text = f"Before.\n\n{top}\n\nSprings\n\nThey run high.\n\nLast"
    sections = (top, "Tides"), ("Springs", "Springs"), ("Last", "Last")

    found = passages(tokenizer, text, *sections)

    assert found == ["Before.", f"{top}\n\nSprings\n\nThey run high.", "Last"]


@pytest.mark.parametrize("first", ["1. Term. One year.", "Mind the term", "Nothing of it"])
def test_a_short_section_is_not_taken_for_a_bare_heading(tokenizer, first):
    found = passages(tokenizer, f"{first}\n2. Rent. None.", (first, "Term"), ("2.", "Rent"))

    assert found == [first, "2. Rent. None."]


def test_markdown_s_rows_and_fenced_code_stay_whole(tokenizer):
    lines = [" ".join(WORDS[n : n + 5]) + ". " + " ".join(WORDS[n + 5 : n + 9]) for n in range(9)]
    rows = [f"| {n} | {line} |" for n, line in enumerate(lines)]
    code = [f"{n} {line}" for n, line in enumerate(lines)]
    text = "\n".join(["# Dues", *rows, "", "```sh", *code, "```"])

    found = passages(tokenizer, text, ("#", "Dues"))

    assert len(found) > 3
    assert all(any(line in passage for passage in found) for line in rows + code)


@pytest.mark.parametrize("kind", ["row", "headings"])
def test_a_huge_row_or_run_of_headings_is_cut_after_all(tokenizer, kind):
    text = ("\t" if kind == "row" else "\n").join(WORDS[:600])
    starts = np.cumsum([0, *(len(word) + 1 for word in WORDS[:599])])
    sections = [Section(at, 1, word) for at, word in zip(starts, WORDS, strict=False)]
    document = Document("a", text, sections=sections[:1] if kind == "row" else sections)

    sizes = np.diff(plan_document(tokenizer, document, WALK).bounds)

    assert sizes.sum() > LONGEST_WHOLE * LENGTH
    assert sizes.max() <= LENGTH * 5 // 4
