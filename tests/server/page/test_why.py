"""Every sentence of "Why this hit" follows from the figures, for many queries in every mode."""

import random
import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from xlnet_retrieval import Document, Index

WORDS = "kite otter ferry lamp bread valve storm quay".split()  # noqa: SIM905
QUERIES = 6  # for each mode and unit
# Opens every panel, and reads what a person would see in it.
READ = """async () => {
    const hits = [...document.querySelectorAll(".hit")];
    for (const hit of hits) hit.querySelector(".actions [aria-expanded]").click();
    while (!hits.every((hit) => hit.querySelector(".why :is(.reason, .fault)")))
        await new Promise((go) => setTimeout(go, 20));
    const figure = (cell) => cell && Number(cell.textContent.replace("−", "-"));
    return hits.map((hit) => ({
        reason: hit.querySelector(".reason, .fault").textContent,
        comparison: hit.querySelector(".comparison")?.textContent,
        score: figure(hit.querySelector(".signals tfoot td")),
        rows: [...hit.querySelectorAll(".evidence tbody tr")].map(({ cells }) => ({
            name: cells[0].textContent, ours: figure(cells[2]), theirs: figure(cells[3]),
            fill: 2 * cells[1].firstChild.offsetWidth / cells[1].offsetWidth,
        })),
    }));
}"""
TOPICS = {  # how a sentence names each row
    "The query’s words": "for the query’s words",
    "Close wording": "for close wording",
    "Meaning": "for meaning",
    "Meaning of its best passages": "for the meaning of its best passages",
    "Meaning as a whole": "for its meaning as a whole",
    "Like other top hits": "for being like other top hits",
    "The passage, within its document": "within its document",
} | {f"The word “{word}”": f"“{word}”" for word in WORDS}


@pytest.fixture(scope="module")
def library(new_index, serving):
    """Texts of every length, two of which differ by one word. None has a stop word."""
    rng = random.Random(0)

    def text(paragraphs):
        words = rng.sample(WORDS, rng.randint(2, 5)) + ["filler"] * rng.randint(0, 9)
        lines = (" ".join(rng.choices(words, k=rng.randint(3, 60))) for _ in range(paragraphs))
        return ".\n\n".join(lines)

    texts = [text(1 + n % 3) for n in range(7)]
    texts = {f"d{n}": one for n, one in enumerate([*texts, f"{texts[2]} filler"])}
    with new_index() as index:
        index.add(Document(id, one) for id, one in texts.items())
        with serving(index) as client:
            yield index, client.url, {id: re.findall(r"\w+", one) for id, one in texts.items()}


def named_row(sentence, rows):
    (row,) = [row for row in rows if TOPICS[row["name"]] in sentence]
    return row


def check_reason(panel, words, held, mode):
    *about_words, standing = re.split(r"(?<=\.) ", panel["reason"])
    assert len(about_words) == (mode != "dense")
    for sentence in about_words:
        has, _, lacks = (re.findall("“(.*?)”", part) for part in sentence.partition("but not"))
        assert has == [word for word in words if word in held]
        assert lacks == [w for w in words if w not in held] or "has none of" in sentence
    leads = [row["ours"] for row in panel["rows"]]
    if "stands out" in standing:
        assert named_row(standing, panel["rows"])["ours"] == max(leads) > 0
    return max(leads, default=0) if "None of its evidence" in standing else 0


def check_comparison(panel, ours, theirs):
    cause = panel["comparison"].partition("mainly because")[2]
    row = named_row(cause, panel["rows"])
    gaps = [one["ours"] - (one["theirs"] or 0) for one in panel["rows"]]
    assert row["ours"] > row["theirs"]
    assert row["ours"] - row["theirs"] >= max(gaps) - 0.1 * sum(gaps) - 0.011
    figures = [int(figure) for figure in re.findall(r"\d+", cause)]
    if word := re.search("“(.*?)”", cause):
        uses, lengths = [ours.count(word[1]), theirs.count(word[1])], [len(ours), len(theirs)]
        if uses[0] > uses[1]:
            assert "more often" in cause and figures == uses
        else:
            assert "is shorter" in cause and figures == lengths + uses and len(ours) < len(theirs)


@pytest.mark.parametrize("unit", ["document", "passage"])
@pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
def test_every_sentence_follows_from_the_figures(visit, library, mode, unit):
    (index, url, texts), rng, said = library, random.Random(mode + unit), ""
    for _ in range(QUERIES):
        words = rng.sample(WORDS, rng.randint(1, 3))
        hits = index.search(query := " ".join(words), mode=mode, unit=unit, passages=2)
        page = visit(url, q=query, mode=mode, unit=unit)
        expect(page.locator(".hit")).to_have_count(len(hits))
        panels = page.evaluate(READ)

        scores = [hit.score for hit in hits]
        assert [panel["score"] for panel in panels] == pytest.approx(scores, abs=0.006)
        slight = [
            check_reason(panel, words, texts[hit.id], mode)
            for panel, hit in zip(panels, hits, strict=True)
        ]
        level, clear = [0], []
        for panel, (hit, below) in zip(panels, pairwise(hits), strict=False):
            said += panel["comparison"]
            assert ("this document" if hit.id == below.id else below.id) in panel["comparison"]
            if "almost level" in panel["comparison"]:
                level.append(hit.score - below.score)
            else:
                clear.append(hit.score - below.score)
                check_comparison(panel, texts[hit.id], texts[below.id])
        assert max(level) < min(clear, default=99) and max(level) < 0.03 * max(*scores, 2)
        assert max(slight) <= min(clear, default=99) + 0.01
        assert all(row["fill"] < 0.03 for p in panels for row in p["rows"] if row["ours"] == 0)

    assert "mainly because" in said
    assert (mode, unit) != ("bm25", "document") or ("is shorter" in said and "level" in said)


def test_a_copy_in_another_index_is_level_and_is_named_by_its_index(visit, start, new_index):
    folders = []
    for _ in range(2):
        with new_index() as index:
            index.add([Document("a", "A red kite.")])
            folders.append(str(index.shards.head.folder))
            encoder = index.encoder

    with Index.open(folders, encoder) as both:
        page = visit(start(both).url, q="kite", mode="bm25")
        expect(page.locator(".hit")).to_have_count(2)
        first, _ = page.evaluate(READ)

    other = page.locator(".hit .index").last.text_content()
    assert first["comparison"] == f"It is almost level with the next hit, “a” in “{other}”."
    assert first["rows"][0]["fill"] < 0.03


def test_a_list_that_is_out_of_date_is_not_explained(visit, start, empty):
    empty.add([Document("a", "A red kite."), Document("b", "A kite, and a kite.")])
    page = visit(start().url, q="kite", mode="bm25")
    expect(page.locator(".hit")).to_have_count(2)

    empty.add([Document("c", "An otter.")])

    assert all("index has changed" in panel["reason"] for panel in page.evaluate(READ))
