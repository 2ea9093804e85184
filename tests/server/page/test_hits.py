"""The list of hits, in Chromium."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from page_documents import MANUAL, NOTES
from playwright.sync_api import expect

from xlnet_retrieval import Document, Index

GROUPS = ["The query’s words", "Close wording", "Meaning", "Like other top hits"]


def state(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def names(hits):
    return [hit.title or hit.id for hit in hits]


def search(page, text, label="Query"):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_a_hit_shows_its_passage_with_section_and_page_and_a_row_under_its_header(visit, site):
    page = visit(site, q="otter", mode="bm25")
    passage = page.locator(".passage").first

    expect(passage.get_by_role("link")).to_have_text("Part 4 › Pressures · page 4")
    expect(passage.locator("th")).to_have_text(["Valve", "Least", "Most"])
    expect(passage.locator("tr:has(mark) td")).to_have_text(["", "40.5", "otter"])
    assert set(passage.locator("td:first-child").all_text_contents()) == {""}


def test_passages_are_listed_across_documents_and_copied_with_their_sources(visit, client, demo):
    page, hits = visit(client.url, q="the flood"), demo.search("the flood", unit="passage")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    page.get_by_label("Passages", exact=True).check()
    expect(page.locator(".alone h2")).to_have_text(names(hits))
    expect(page.get_by_role("status")).to_have_text("First 10 passages")
    page.get_by_role("button", name="Copy with sources").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()

    copied = page.evaluate("navigator.clipboard.readText()")
    for hit, text in zip(hits, re.split(r"(?m)^\[\d+\] ", copied)[1:], strict=True):
        (passage,) = hit.passages
        assert text.strip() == f"Source: {hit.source}, line {passage.line}\n{passage.prompt_text}"

    page.evaluate("delete Navigator.prototype.clipboard")  # as under plain HTTP to another machine
    page.get_by_role("button", name="Copy", exact=True).first.click()
    box = page.get_by_role("dialog").get_by_role("textbox")
    expect(box).to_be_focused()
    assert f"[1] {box.input_value()}" in copied


def test_the_page_tells_of_slips_copies_and_how_likely_an_answer_is(visit, start, encoder, folder):
    text = "The turbine is greased on the first Monday of each month."
    with Index.create(folder, encoder) as index:
        index.add([Document("new", text), Document("old", text), Document("fees", "Rates go up.")])
        site = start(index).url

        page = visit(site, q="when is the trubine greased", unit="passage")
        expect(page.locator(".note:visible")).to_have_text([re.compile("“turbine” for “trubine”")])
        first = page.locator(".hit").first
        expect(first.locator(".verdict")).to_have_text([re.compile("ikely answers"), "Also in new"])
        expect(first.locator("mark").first).to_have_text("turbine")
        first.get_by_role("button", name="Why this hit").click()
        expect(first.locator(".chance")).to_contain_text("times in 100")
        first.locator("h2 a").click()
        expect(page.locator("mark:visible").first).to_have_text("turbine")

        page = visit(site, q="who won the chess final on Monday")
        expect(page.locator(".note:visible")).to_contain_text("Nothing seems to answer")
        expect(page.locator(".verdict").first).to_have_text("Unlikely to answer")


def test_fields_are_listed_and_their_values_filter_without_a_query(visit, site):
    page, status = visit(site), "#status"
    year, by = (page.get_by_role("group", name=name, exact=True) for name in ("year", "by"))

    expect(year.locator("label")).to_have_text(["202044", "202143", "202243"])
    by.get_by_label("Ng and Li").check()
    expect(page.locator(status)).to_have_text("10 of 33 documents")
    expect(page.locator(".hit h2")).to_have_text([note.id for note in NOTES[:40:4]])
    year.get_by_label("2020").check()
    year.get_by_label("2021").check()
    expect(page.locator(status)).to_have_text("10 of 22 documents")
    assert state(page) == {"where": "by = 'Ng and Li' and year in (2020, 2021)"}

    page.get_by_role("link", name="Remove: by").click()
    expect(page.locator(status)).to_have_text("10 of 87 documents")
    expect(by.get_by_label("Ng and Li")).not_to_be_checked()

    search(page, "yaer >= 2020", "Where")
    expect(page.locator("#notes")).to_contain_text("field 'yaer'. Did you mean 'year'?")
    search(page, "year >", "Where")
    expect(page.get_by_role("alert")).to_contain_text("column 7")
    expect(page.get_by_label("Where")).to_have_attribute("aria-invalid", "true")


def test_quotes_mean_the_phrase_and_the_count_is_of_all_that_hold_it(visit, site):
    page = visit(site)
    status = page.get_by_role("status")

    for text, label in (('"red kite"', "Query"), ("“red kite”", "Exact phrase")):
        visit(site)
        search(page, text, label)
        expect(status).to_have_text("10 of 29 documents")
        expect(page.locator(".hit mark")).to_have_text(["red kite"] * 10)
    search(page, '"kite red"')
    expect(status).to_have_text("Nothing found")

    visit(site, q='5" kite and 3" zzzqqq')  # inches
    expect(status).to_have_text("10 of 134 documents")
    expect(page.locator("#notes")).to_be_empty()
    search(page, "zzzqqq xkcdq")
    expect(page.locator("#notes")).to_contain_text("No document has these words")
    expect(page.locator(".hit")).to_have_count(10)


def test_the_servers_limit_on_hits_is_kept_and_told(visit, start, shelf):
    page = visit(start(shelf, max_k=3).url, phrase="red kite")

    expect(page.get_by_role("status")).to_have_text("3 of 29 documents")
    expect(page.get_by_text("at most 3 hits (--max-k)")).to_be_visible()
    expect(page.get_by_role("button", name="More hits")).to_be_hidden()


def test_more_hits_never_moves_or_wipes_those_that_are_shown(visit, site, shelf):
    page, query = visit(site, q="the sea", k=100), "the sea"
    titles, first = page.locator(".hit h2"), names(shelf.search(query, 100))
    assert first != names(shelf.search(query, 110))[:100]  # a deeper search has another order
    expect(titles).to_have_text(first)

    page.route("**/search", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page.get_by_role("button", name="More hits").click()
    expect(page.get_by_role("alert")).to_contain_text("502")
    expect(titles).to_have_text(first)
    page.unroute("**/search")
    page.keyboard.press("Enter")  # on "Try again"

    expect(titles).to_have_count(110)
    shown = titles.all_text_contents()
    assert shown[:100] == first and len(set(shown)) == 110
    expect(titles.nth(100).get_by_role("link")).to_be_focused()
    page.get_by_role("button", name="More hits").click()
    expect(titles).to_have_count(120)
    shown = titles.all_text_contents()
    page.reload()
    expect(titles).to_have_text(shown)


@pytest.fixture
def tagged(start, empty):
    """A server of notes with tags, and enough fields to push the hits out of a narrow window."""
    empty.add(
        Document(f"{n}", "A kite", "", {"tags": list(tags), "year": n, "long": "W" * 50} | many)
        for n, tags in enumerate(["ab", "abc", "c", "a", "c"])
        for many in [{f"field{at:02}": n % 2 for at in range(25)}]
    )
    return start().url


def test_a_tick_keeps_the_meaning_of_the_filter(visit, tagged):
    page, status = (page := visit(tagged, where='tags = ‘a’ and TAGS = "b"')), "#status"
    tags, where = page.get_by_role("group", name="tags"), page.get_by_label("Where")
    expect(page.locator(status)).to_have_text("2 documents")

    tags.get_by_label("c").check()
    expect(page.locator(status)).to_have_text("1 document")
    for tag in "ab":
        tags.get_by_label(tag).uncheck()
    expect(page.locator(status)).to_have_text("3 documents")
    page.get_by_role("button", name="A range").first.click()
    tags.get_by_label("a").check()
    expect(page.locator(status)).to_have_text("5 documents")
    expect(where).to_have_value("tags in ('c', 'a')")


@pytest.mark.parametrize("width", [375, 960])
def test_above_the_hits_the_filters_stay_put_and_show_their_messages(visit, tagged, width):
    page = visit(tagged, width=width, q="kite")
    page.get_by_role("button", name="Filters").click()

    search(page, "year >", "Where")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    search(page, "tags = 'A'", "Where")
    expect(page.locator("#filter-notes")).to_contain_text("Did you mean tags = 'a'?")
    expect(page.locator("#filter-notes")).to_be_in_viewport(ratio=1)
    search(page, "", "Where")
    expect(page.locator(".hit")).to_have_count(5)

    page.locator("summary", has_text="year").click()
    box = page.get_by_role("group", name="year").get_by_label("4")
    box.scroll_into_view_if_needed()
    before = box.bounding_box()
    box.check()
    expect(page.locator(".hit")).to_have_count(1)
    assert box.bounding_box() == pytest.approx(before, abs=2) and page.evaluate("scrollY") > 300


def test_a_long_value_is_shortened_and_a_removed_filter_leaves_the_focus_near(visit, tagged):
    page = visit(tagged, where=f"long = '{'W' * 50}' and year < 2")
    expect(page.locator("#fields :checked")).to_be_visible()
    assert page.locator("#filters").evaluate("(box) => box.scrollWidth <= box.clientWidth")

    page.get_by_role("link", name="Remove: long").press("Enter")
    expect(page.get_by_role("link", name="Remove: year")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Filters")).to_be_focused()


def test_a_bad_value_opens_the_filters_at_its_field(visit, site):
    page = visit(site, width=800, q="kite")
    toggle, field = (
        page.get_by_role("button", name="Filters"),
        page.get_by_label("Least similarity"),
    )

    toggle.click()
    field.fill("30")
    toggle.click()
    search(page, "red")
    expect(field).to_be_focused()

    visit(site, q="kite", min="30", k="many", mode="fast")
    expect(field).to_be_focused()
    expect(page.get_by_role("alert")).to_have_text("The least similarity must be from −1 to 1.")


def test_the_place_is_kept_after_similar_documents_a_document_and_a_reload(visit, client, demo):
    page, hits = visit(client.url, q="ferry power"), demo.search("ferry power")
    link = page.get_by_role("link", name="Similar documents").nth(5)
    link.scroll_into_view_if_needed()
    top = link.bounding_box()["y"]

    def assert_in_place():
        expect(page.locator(".hit h2")).to_have_text(names(hits))
        expect(link).to_be_in_viewport()
        assert link.bounding_box()["y"] == pytest.approx(top, abs=2)

    for leave in (page.go_back, page.get_by_role("link", name="Remove: Similar to").click):
        link.click()
        expect(page.locator(".hit h2")).to_have_text(names(demo.similar(hits[5].id)))
        leave()
        assert_in_place()
        expect(link).to_be_focused()
    page.reload()
    assert_in_place()
    page.locator(".hit").nth(5).locator(".words").last.dispatch_event("click")
    expect(page.locator(".found").first).to_be_in_viewport()
    page.get_by_role("button", name="Back").click()
    assert_in_place()

    visit(client.url, like=hits[0].id, q="ferry power")  # from a link, with nothing to go back to
    page.get_by_role("link", name="Remove: Similar to").click()
    expect(page.locator(".hit h2")).to_have_text(names(hits))


def test_j_goes_on_from_the_hits_that_are_in_view(visit, client):
    page = visit(client.url, q="ferry power")
    titles = page.locator(".hit h2 a")

    titles.first.focus()
    page.locator(".hit").nth(4).evaluate("(hit) => hit.scrollIntoView() ?? scrollBy(0, 20)")
    page.keyboard.press("j")

    expect(titles.nth(4)).to_be_focused()


def test_why_has_a_sentence_and_the_same_groups_on_one_scale_for_every_hit(visit, client, demo):
    query = "ferry power zzzqqq"
    page, hits = visit(client.url, q=query), demo.search(query)
    widths = "bars => bars.map((bar) => bar.getBoundingClientRect().width)"

    for at in (0, 1, 7):
        page.get_by_role("button", name="Why this hit").nth(at).click()
    panels = page.locator(".why")
    expect(panels.locator(".evidence tbody th")).to_have_text(GROUPS * 3)

    expect(panels.first.locator(".reason")).to_contain_text(re.compile("not .*“zzzqqq”. It st"))
    leads = [
        float(text.replace("−", "-"))
        for text in panels.locator(".evidence td:nth-child(3)").all_text_contents()
    ]
    ours, theirs = leads[: len(GROUPS)], leads[len(GROUPS) : 2 * len(GROUPS)]
    assert sum(ours) - sum(theirs) == pytest.approx(hits[0].score - hits[1].score, abs=0.3)
    bars = panels.locator(".bars .ours").evaluate_all(widths)
    unit = max(bars) / max(map(abs, leads))
    assert bars == pytest.approx([abs(lead) * unit for lead in leads], abs=2 + 0.1 * unit)
    expect(panels.first.locator(".comparison")).to_contain_text(names(hits)[1][:40])

    expect(panels.first.locator(".signals")).to_be_hidden()
    panels.first.get_by_text("Every signal").click()
    score = panels.first.locator(".signals tfoot td").first
    expect(score).to_have_text(f"{hits[0].score:+.2f}".replace("-", "−"))
    panels.first.get_by_text("Token by token").click()
    expect(panels.first.locator(".legend")).to_contain_text("unrelated")
    assert "".join(page.locator(".grid tbody th").all_text_contents()) == query.replace(" ", "")


def test_why_in_the_other_modes_and_below_the_reranked_hits(visit, site):
    page = visit(site)
    for asked, at, groups in (
        ({"mode": "bm25"}, 0, ["The word “red”", "The word “kite”"]),
        ({"mode": "dense"}, 0, ["Meaning of its best passages", "Meaning as a whole"]),
        ({"k": 30}, 25, ["The query’s words", "Meaning", "Like other top hits"]),
    ):
        visit(site, q="red kite", **asked)
        page.get_by_role("button", name="Why this hit").nth(at).click()
        expect(page.locator(".evidence tbody th")).to_have_text(groups)
    page.get_by_role("button", name="Why this hit").nth(19).click()
    expect(page.locator(".comparison").first).to_contain_text("was not among those read closely")


def test_documents_that_await_encoding_are_counted_until_they_are_done(visit, start, empty):
    empty.add(NOTES[:3], words_only=True)
    page = visit(start().url)

    search(page, "zzzqqq")
    expect(page.get_by_role("status")).to_have_text("Nothing found")
    search(page, "kite")
    expect(page.locator(".hit")).to_have_count(3)
    expect(page.locator("#pending")).to_contain_text("3 documents still await encoding")
    page.get_by_role("button", name="Why this hit").first.click()
    expect(page.locator(".reason")).to_have_text("It has “kite”. It is not encoded yet.")
    expect(page.get_by_role("link", name="Similar documents")).to_have_count(0)
    page.get_by_label("Query").fill("half typed")
    empty.add(NOTES[:3])

    expect(page.locator("#pending")).to_be_empty()
    expect(page.get_by_role("link", name="Similar documents")).to_have_count(3)
    expect(page.locator(".hit h2")).to_have_text(names(empty.search("kite")))
    expect(page.locator(".reason")).to_have_count(0)
    expect(page.get_by_label("Query")).to_have_value("half typed")


def test_each_hit_names_its_index_and_opens_its_own_document(visit, start, new_index):
    folders = []
    for text in ("The north kite is red.", "The south kite is black."):
        with new_index() as index:
            index.add([Document("kite", text, metadata={"year": 2020}), MANUAL][: 2 - len(folders)])
            folders.append(str(index.shards.head.folder))
            encoder = index.encoder

    with Index.open(folders, encoder) as both:
        page = visit(start(both).url, q="kite", where="year = 2020")
        expect(page.get_by_role("status")).to_have_text("2 documents")
        expect(page.locator("#fields label")).to_have_text(["20202"])
        for folder, word in zip(folders, ("north", "south"), strict=True):
            hit = page.locator(".hit", has=page.get_by_text(folder, exact=True))
            hit.get_by_role("button", name="Why this hit").click()
            expect(hit.locator(".reason")).to_contain_text("It has “kite”")
            hit.get_by_role("link", name="Similar").click()
            expect(page.locator(".hit")).to_have_count(1)
            expect(page.locator(".hit")).not_to_contain_text(word)
            page.go_back()
            hit.locator("h2 a").click()
            expect(page.locator(".text .found").first).to_contain_text(word)
            expect(page.locator("#best")).to_contain_text(word)
            expect(page.locator(".facts")).to_contain_text(folder)
            page.go_back()


def test_the_fields_follow_the_index_and_keep_the_focus(visit, start, empty):
    empty.add([Document(f"{n}", "A kite", metadata={"year": 2020 + n // 2}) for n in range(3)])
    page = visit(start().url, q="kite")
    expect(page.locator("#fields label")).to_have_text(["20202", "20211"])

    empty.add([Document("late", "A kite", metadata={"year": 2020})])
    page.get_by_label("2021").check()

    expect(page.locator("#fields label")).to_have_text(["20203", "20211"])
    expect(page.get_by_label("2021").and_(page.locator(":checked"))).to_be_focused()


def test_the_token_can_be_given_late_and_forgotten_and_stays_out_of_the_address(visit, start, demo):
    token = "a-token-for-the-tests"
    page = visit(start(demo, token=token).url, q="ferry")
    dialog = page.get_by_role("dialog")

    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("main").get_by_role("button", name="Enter the token").click()
    search(page, "wrong", "Token")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    search(page, token, "Token")
    expect(page.locator(".hit")).to_have_count(8)
    expect(page.locator("#fields details")).to_have_count(3)
    expect(page.get_by_label("Query")).to_be_focused()
    page.reload()
    expect(page.locator(".hit")).to_have_count(8)
    assert state(page) == {"q": "ferry"}
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    page.get_by_role("button", name="Forget the token").click()
    expect(dialog).to_be_visible()
    expect(page.locator(".hit")).to_have_count(0)
    assert page.evaluate("sessionStorage.length") == 0


def test_a_late_refusal_does_not_ask_again_for_a_token_that_was_declined(visit, site, start, demo):
    page, held, fields = visit(site), [], re.compile(r"/fields\?")
    expect(page.locator("#fields details").first).to_be_visible()
    page.route(fields, lambda route: held.append(route))
    with page.expect_request(fields):
        visit(start(demo, token="a-token-for-the-tests").url, q="ferry")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("main").get_by_role("button", name="Enter the token")).to_be_visible()

    held[0].fallback()

    expect(page.locator("#fields")).to_contain_text("needs its token")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_the_printed_address_opens_the_page_and_its_token_leaves_the_address(visit, start, demo):
    token = "a-token-for-the-tests"
    url = start(demo, token=token).url
    page = visit(url, q="ferry")
    expect(page.get_by_role("dialog")).to_be_visible()
    asked = []
    page.on("request", record := lambda request: asked.append(request))

    page.goto(f"{url}/?q=ferry#token={token}")  # only the fragment changes
    expect(page.locator(".hit")).to_have_count(8)
    page.evaluate("localStorage.clear()")
    page.goto("about:blank")
    page.goto(f"{url}/?q=ferry#token={token}")

    expect(page.locator(".hit")).to_have_count(8)
    page.remove_listener("request", record)
    assert page.url == f"{url}/?q=ferry"
    assert token not in str([(r.url.partition("#")[0], r.headers.get("referer")) for r in asked])
    assert page.evaluate("Object.values(localStorage)") == [token]  # so a new tab has it too
    page.evaluate("localStorage.clear()")


def test_a_page_of_another_origin_cannot_write(launch, client, start, empty):
    target, page = start(writable=True), launch("chromium").new_page(bypass_csp=True)
    attempts = """async (url) => {
        const post = {method: "POST", body: '{"documents": [{"id": "a", "text": "words"}]}'};
        const json = {...post, headers: {"Content-Type": "application/json"}};
        const untyped = {...post, body: new Blob([post.body]), mode: "no-cors"};
        await Promise.allSettled([json, untyped].map((request) => fetch(url, request)));
    }"""

    for origin, added in ((client, 0), (target, 1)):
        page.goto(f"{origin.url}/health")
        page.evaluate(attempts, f"{target.url}/documents")

        assert len(empty) == added
    page.close()
