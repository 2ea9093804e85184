"""The search page, in headless Chromium."""

import os
import shutil
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from tiny_models import PROSE

from xlnet_retrieval import Document

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = """<img src=x onerror="window.ran=1"><script>window.ran=1</script> it's "so" &amp; `x`"""
ODD = Document(
    f"../{MARKUP}#?%2F",
    f"🙂🙂 {MARKUP} 🙂 zebra 🙂.",
    f"🙂 {MARKUP} zebra",
    {MARKUP: MARKUP, "`a` <b>": "<img src=x> it's", "post": 2**63 - 1},
)
FACT = "The spare key lies under the sundial."
# Runs of spaces make it long at no cost in tokens, and the emoji set UTF-16 apart from code points.
FILLER = ("🙂 Tide tables." + " " * 2000 + "\n") * 150
LONG = Document("long", f"First words. {FILLER}{FACT} {FILLER}Last words.")
PAGED = Document("paged", "Dues are owed.\n\nOtters sleep.", page_starts=(0, 16))


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("XLNET_RETRIEVAL_TEST_BROWSER", "chromium"), "chromium-browser"]
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs Chromium: put it on PATH, or set XLNET_RETRIEVAL_TEST_BROWSER to its path")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def odd(new_index, serving):
    with new_index() as index:
        notes = [Document(f"note {n}", PROSE[n * 99 : n * 99 + 99]) for n in range(12)]
        index.add([ODD, LONG, PAGED, *notes])
        with serving(index) as client:
            yield client


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise nothing, break no policy and ask no other server."""
    faults, context = [], browser.new_context(viewport={"width": 900, "height": 600})
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console", lambda m: m.type == "error" and "status of 4" not in m.text and faults.append(m)
    )

    def go(client, **state):
        page.on("request", lambda r: r.url.startswith(client.url) or faults.append(r.url))
        page.goto(f"{client.url}/?{urlencode(state)}")
        return page

    yield go
    context.close()
    assert faults == []


def state(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def names(hits):
    return [hit.title or hit.id for hit in hits]


def test_search_filter_open_a_hit_at_its_passage_and_go_back(visit, client, demo):
    page, query, where = visit(client), "power cut", "type = 'md'"
    titles = page.locator(".hit h2")
    expect(page.locator("#about")).to_contain_text("8 documents")

    page.get_by_label("Query").fill(query)
    page.keyboard.press("Enter")
    expect(titles).to_have_text(names(demo.search(query)))

    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Where").fill(where)
    page.get_by_label("Hybrid").check()
    hits = demo.search(query, where=where, mode="hybrid", passages=2)
    expect(titles).to_have_text(names(hits))
    assert state(page) == {"q": query, "where": where, "mode": "hybrid"}

    link = page.locator(".hit").last.locator(".passage").first
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    link.click()
    for _ in ("opened", "reloaded"):
        expect(page.locator(".found.chosen")).to_have_text(hits[-1].passages[0].text)
        expect(page.locator(".found.chosen")).to_be_in_viewport(ratio=0.9)
        assert page.locator(".text").text_content() == demo.get(hits[-1].id).text
        page.go_back()
        expect(titles).to_have_text(names(hits))
        expect(page.get_by_label("Where")).to_have_value(where)
        if scrolled:
            expect(link).to_be_focused()
            assert page.evaluate("scrollY") == scrolled > 0
        scrolled = 0
        page.go_forward()
        page.reload()

    page.get_by_role("button", name="Back").click()
    page.go_back()
    expect(titles).to_have_count(8)


def test_the_keyboard_is_enough(visit, client, demo):
    page, hits = visit(client), demo.search("flood", passages=2)

    page.keyboard.type("flood\n")
    expect(page.locator(".hit")).to_have_count(8)
    for key in ("ArrowDown", "j", "ArrowDown", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#reader h1")).to_have_text(names(hits)[1])
    opened = page.url
    page.keyboard.press("j" if page.locator("#next").count() else "k")
    expect(page).not_to_have_url(opened)
    page.keyboard.press("Escape")
    expect(page.locator(".hit h2 a").nth(1)).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("jk/")
    expect(page.get_by_label("Query")).to_have_value("jk/")


def test_why_similar_and_a_search_that_finds_nothing(visit, client, demo):
    page, hit = visit(client, q="ferry power"), demo.search("ferry power")[0]

    page.get_by_role("button", name="Why").first.click()
    expect(page.locator(".signals tfoot td").first).to_have_text(f"{hit.score:+.2f}")
    added = page.locator(".signals tbody td:nth-child(2)").all_text_contents()
    assert sum(float(n.replace("−", "-")) for n in added) == pytest.approx(hit.score, abs=0.08)
    assert "".join(page.locator(".grid tbody th").all_text_contents()) == "ferrypower"

    page.get_by_role("link", name="Similar").first.click()
    expect(page.locator(".hit h2")).to_have_text(names(demo.similar(hit.id)))

    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Least similarity").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Nothing found")

    page.get_by_label("Where").fill("year >")
    page.keyboard.press("Enter")
    expect(page.locator("#fault")).to_contain_text("column 7")
    expect(page.get_by_label("Where")).to_have_attribute("aria-invalid", "true")


def test_the_page_keeps_within_the_servers_limit_on_hits(visit, start, demo):
    page = visit(start(demo, max_k=3), q="ferry power")

    expect(page.locator(".hit h2")).to_have_text(names(demo.search("ferry power", 3)))
    expect(page.get_by_role("button", name="More hits")).to_be_hidden()
    hit = page.locator(".hit").first
    hit.get_by_role("button", name="Why").click()
    expect(hit.get_by_role("button", name="Passage")).to_have_count(2)  # as the hit shows


def test_markup_is_shown_as_text(visit, odd):
    query = f"zebra {MARKUP}"
    page = visit(odd, q=query, mode="bm25")
    hit = page.locator(".hit").first

    def assert_inert():
        assert page.locator("body script, main img, #reader img").count() == 0
        assert page.evaluate("window.ran") is None

    expect(hit.locator("h2")).to_have_text(ODD.title)
    expect(hit.locator(".id")).to_have_text(ODD.id)
    expect(hit.locator(".words")).to_have_text(ODD.text)
    expect(page.get_by_label("Query")).to_have_value(query)
    assert page.title() == f"{query} · Search"
    hit.locator(".chip").click()  # its field and value need quoting
    expect(page.get_by_role("status")).to_have_text("1 hit")
    hit.get_by_role("button", name="Why").click()
    expect(page.locator(".signals")).to_contain_text("onerror")
    for part in ("h2", ".words"):
        expect(hit.locator(f"{part} mark").last).to_have_text("zebra")
    assert_inert()

    hit.locator("h2 a").click()
    expect(page.locator(".text")).to_have_text(ODD.text)
    expect(page.locator(".text mark").last).to_have_text("zebra")
    expect(page.locator(".facts")).to_contain_text(MARKUP * 2)
    expect(page.locator(".facts")).to_contain_text("9223372036854775807")
    assert_inert()

    visit(odd, doc=MARKUP)
    expect(page.locator("#reader .fault")).to_contain_text("<script>")
    assert_inert()


def test_a_very_long_document_opens_at_its_passage_and_can_be_read_whole(visit, odd):
    at = LONG.text.index(FACT)
    page = visit(odd, q="sundial", doc="long", at=f"{at}-{at + len(FACT)}")
    text = page.locator(".text")

    expect(page.locator(".found.chosen")).to_have_text(FACT)
    expect(page.locator(".found.chosen mark")).to_have_text("sundial")
    expect(page.locator(".found.chosen")).to_be_in_viewport()
    assert len(text.text_content()) == 200_000
    for name in ("Show earlier", "Show later"):
        for _ in range(2):
            page.get_by_role("button", name=name).click()
        expect(page.get_by_role("button", name=name)).to_be_hidden()
    assert text.text_content() == LONG.text


def test_pages_more_hits_a_phone_and_dark_mode(visit, odd):
    page = visit(odd, q="otters zebra")
    page.set_viewport_size({"width": 320, "height": 600})
    brightness = "+getComputedStyle(document.documentElement).backgroundColor.match(/\\d+/)"

    expect(page.locator(".hit")).to_have_count(10)
    page.get_by_role("button", name="More hits").click()
    expect(page.locator(".hit")).to_have_count(15)
    page.get_by_role("button", name="Filters").click()
    page.get_by_role("button", name="Why").first.click()
    expect(page.locator(".grid")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.evaluate(brightness) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness) < 50

    page.get_by_role("link", name="p. 2 Otters").click()
    expect(page.get_by_role("separator", name="Page 2")).to_be_visible()
    assert page.locator(".text").text_content() == PAGED.text


def test_a_page_of_another_origin_cannot_write(browser, client, start, empty):
    target, page = start(writable=True), browser.new_page(bypass_csp=True)
    attempts = """async (url) => {
        const post = {method: "POST", body: '{"documents": [{"id": "a", "text": "words"}]}'};
        const json = {...post, headers: {"Content-Type": "application/json"}};
        const untyped = {...post, body: new Blob([post.body]), mode: "no-cors"};
        await Promise.allSettled([json, untyped].map((request) => fetch(url, request)));
    }"""

    for origin, added in ((client, 0), (target, 1)):
        page.goto(origin.url)
        page.evaluate(attempts, f"{target.url}/documents")

        assert len(empty) == added
    page.close()


def test_the_page_asks_for_the_token_and_keeps_it_out_of_the_address(visit, start, demo):
    token = "a-token-for-the-tests"
    page = visit(start(demo, token=token), q="ferry")

    page.get_by_label("Token", exact=True).fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")
    expect(page.locator(".hit")).to_have_count(8)
    page.reload()

    expect(page.locator(".hit")).to_have_count(8)
    assert state(page) == {"q": "ferry"}
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
