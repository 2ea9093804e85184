"""The reader, in Chromium."""

import re
from dataclasses import replace

import pytest
from page_documents import NOVEL
from playwright.sync_api import expect

from xlnet_retrieval import Document

PARTS = "**/documents/part?*"


def current_line(page):
    return page.locator("p:has(mark.current)")


def test_markdown_looks_like_what_it_is(visit, site):
    page = visit(site, doc="guide.md", q="kittiwake")
    text = page.locator(".text")

    expect(text.get_by_role("heading")).to_have_text(["Guide", "Dues"])
    expect(text.locator("strong")).to_have_text("bow first")
    expect(text.locator("li li")).to_have_text("•by card")
    expect(text.get_by_role("columnheader")).to_have_text(["Day", "Week"])
    expect(text.locator("tbody td")).to_have_text(["", "12", "60"])
    expect(text.locator("pre")).to_contain_text("moor --bow")
    expect(text.get_by_role("link")).to_have_attribute("href", "https://example.org/kittiwake")
    expect(text.locator("mark")).to_have_text("kittiwake")  # a link's address shows if it matches
    page.get_by_label("Find in this document").fill("bow first")
    expect(text.locator("mark")).to_have_text("bow first")
    assert not {"#", "*", "|"} & set(text.text_content()) and "kittiwake" not in text.text_content()


def test_the_header_keeps_the_page_and_section_and_the_outline_marks_matches(visit, site):
    page = visit(site, q="otter", mode="bm25")
    position, outline = page.locator("#position"), page.locator("#outline")

    page.locator(".passage a").first.click()
    expect(page.locator(".found mark")).to_be_in_viewport()
    expect(position).to_have_text("Page 4 of 4 · Part 4 › Pressures")
    expect(outline.locator(".count")).to_have_text(["", "", "", "", "1"])

    outline.get_by_role("button", name="Part 2").click()
    expect(page.get_by_role("heading", name="Part 2")).to_be_in_viewport()
    expect(position).to_have_text("Page 2 of 4 · Part 2")
    page.get_by_role("heading", name="Part 3").evaluate("(h) => h.scrollIntoView(true)")
    page.mouse.wheel(0, 200)
    expect(outline.locator("[aria-current]")).to_have_text("Part 3")
    expect(position).to_have_text("Page 3 of 4 · Part 3")
    expect(position).to_be_in_viewport()


def test_a_phrase_alone_is_stepped_through_and_the_document_can_be_searched(visit, site):
    page = visit(site, doc="novel", q='marta "sea wall"')
    tally = page.locator("#tally")

    expect(tally).to_have_text("7 matches")
    for chapter in (1, 3, 5):
        page.keyboard.press("j")
        expect(current_line(page)).to_contain_text(f"the sea wall, {chapter}:9.")
    assert set(page.locator(".text mark").all_text_contents()) == {"sea wall"}

    page.keyboard.press("/")
    page.keyboard.type("A, 12:2\n")
    expect(tally).to_have_text("1 of 9")
    page.keyboard.press("Shift+Enter")
    expect(current_line(page)).to_contain_text("12:27.")
    expect(page.locator("mark.current")).to_have_text("a, 12:2")
    page.get_by_label("Find in this document").fill("who looked at the water")
    expect(tally).to_have_text("No match")
    page.keyboard.press("Enter")
    expect(tally).to_contain_text("Best ")
    expect(page.locator(".found").first).to_be_in_viewport()


def test_a_failed_request_leaves_the_text_and_the_place(visit, site):
    page = visit(site)
    page.route("**/documents/matches", lambda route: route.abort(), times=1)
    visit(site, doc="novel", q="marta")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_text(", 1:0.")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator("#tally")).to_have_text("1 of 392")

    page.route(PARTS, lambda route: route.abort())
    page.keyboard.press("k")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(page.locator("#tally")).to_have_text("1 of 392")
    expect(current_line(page)).to_be_in_viewport()
    page.unroute(PARTS)
    page.get_by_role("button", name="Try again").click()

    expect(current_line(page)).to_contain_text("14:27.")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_section_that_is_chosen_before_the_first_text_comes_is_kept(visit, site):
    page, held = visit(site), []
    page.route(PARTS, lambda route: route.fallback() if held else held.append(route))
    with page.expect_request(PARTS):
        visit(site, doc="novel")

    page.locator("#outline").get_by_role("button", name="Chapter 9").click()
    expect(page.get_by_role("heading", name="Chapter 9")).to_be_attached()
    held[0].fallback()

    expect(page).to_have_url(re.compile(f"to={NOVEL.sections[8].start}$"))
    expect(page.get_by_role("heading", name="Chapter 9")).to_be_in_viewport()


def test_a_changed_or_deleted_document_gets_a_note_and_no_wrong_highlight(visit, start, empty):
    empty.add([Document("a", "The key lies under the sundial."), Document("b", "A key."), NOVEL])
    page = visit(start().url, q="key", mode="bm25")
    notice = page.locator("#notice")
    expect(page.locator(".hit")).to_have_count(2)

    empty.add([Document("a", "Nothing to see here any longer. The key has moved.")])
    page.get_by_role("link", name="a", exact=True).click()
    expect(notice).to_contain_text("has changed since that search")
    expect(page.locator(".text mark")).to_have_text("key")
    expect(page.locator(".found")).to_have_count(0)
    page.go_back()
    expect(page.get_by_text("has moved")).to_be_visible()

    empty.delete("b")
    page.get_by_role("link", name="b", exact=True).click()
    expect(notice).to_have_text("This document is no longer in the index.")
    page.keyboard.press("Escape")
    expect(page.locator(".hit")).to_have_count(1)

    visit(page.url.partition("/?")[0], doc="novel", q="marta")
    expect(page.locator("#tally")).to_have_text("392 matches")
    empty.add([replace(NOVEL, text=f"{NOVEL.text[:-11]}Marta left.")])
    page.keyboard.press("End")
    expect(notice).to_contain_text("has changed since it was opened")
    notice.get_by_role("button", name="Open it again").click()
    expect(page.locator("#tally")).to_have_text("393 matches")


def test_a_note_comes_unasked_and_stays(visit, start, empty):
    empty.add([Document("a", "One key. Another key.")])
    page, notice = (page := visit(start().url, doc="a", q="key")), page.locator("#notice")
    expect(page.locator("#tally")).to_have_text("2 matches")
    expect(page.locator(".text mark")).to_have_count(2)  # the text may come after its matches

    empty.add([Document("a", "No key.")])
    expect(notice).to_contain_text("has changed since it was opened")
    page.keyboard.press("j")
    expect(page.locator("#tally")).to_have_text("1 of 2")
    assert "has changed" in notice.text_content()
    empty.delete("a")
    expect(notice).to_have_text("This document is no longer in the index.")


def test_finding_nothing_on_a_phone_moves_nothing(visit, site):
    page = visit(site, width=320, doc="novel", to=200_000)
    box = page.get_by_label("Find in this document")
    expect(page.locator("#position")).to_have_text("Chapter 7")
    line = page.locator(".text").get_by_text(", 7:25.")
    before = box.bounding_box(), line.bounding_box()

    box.fill("who looked at the water")
    expect(page.locator("#tally")).to_have_text("No match")
    expect(page.locator("#best li").first).to_be_attached()

    assert box.bounding_box() == before[0]
    assert line.bounding_box() == pytest.approx(before[1], abs=1)
