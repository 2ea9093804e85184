"""What must hold in Chromium and in Firefox: the keyboard, a phone, safety and a proxy."""

import re
import socket
import subprocess
import time
from contextlib import closing

import pytest
from browsers import lacking, program
from page_documents import MARKUP, NOVEL, ODD
from playwright.sync_api import expect
from sample_pdfs import at, typeset
from tiny_models import ROOT

from xlnet_retrieval import Document, read_corpus

both = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])
AXE = ROOT / "node_modules" / "axe-core" / "axe.min.js"
BELOW_THE_HEADER = """() => {
    const { top, bottom } = document.activeElement.getBoundingClientRect();
    return top >= document.querySelector("header").getBoundingClientRect().bottom
        && bottom <= innerHeight;
}"""


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, target, most=30):
    for _ in range(most):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            return
    pytest.fail("Tab does not reach it")


@both
def test_the_keyboard_is_enough(visit, client, demo):
    page = visit(client.url, width=800)
    hits, titles = demo.search("flood", where="type = 'md'"), page.locator(".hit h2 a")

    expect(page.locator("#about")).to_contain_text("8 documents")
    page.keyboard.type("flood\n")
    expect(titles).to_have_count(8)
    tab_to(page, page.get_by_role("button", name="Filters"))
    press(page, "Enter")
    tab_to(page, page.get_by_role("group", name="type").get_by_label("md"))
    press(page, "Space")
    expect(titles).to_have_text([hit.title for hit in hits])
    for key, rank in zip(["j", "ArrowDown", "j", "j", "k", "k"], [0, 1, 2, 3, 2, 1], strict=True):
        press(page, key)
        expect(titles.nth(rank)).to_be_focused()
        assert page.evaluate(BELOW_THE_HEADER)

    press(page, "Enter")
    expect(page.locator("#reader h1")).to_have_text(hits[1].title)
    expect(page.locator(".found").first).to_be_focused()
    press(page, "/")
    page.keyboard.type("the\n")
    expect(page.locator("mark.current")).to_be_in_viewport()
    press(page, "Shift+Tab", "Enter")
    expect(page.locator("#outline [aria-current]")).to_be_focused()
    press(page, "Escape", "Escape")
    expect(titles.nth(1)).to_be_focused()
    tab_to(page, page.get_by_role("button", name="Why this hit").nth(1))
    press(page, "Enter")
    expect(page.locator(".reason")).to_be_visible()
    press(page, "/")
    page.keyboard.type("jk/")
    expect(page.get_by_label("Query")).to_have_value("jk/")


@both
def test_every_match_in_a_long_document_is_reached_from_where_the_reader_is(visit, site):
    page = visit(site, doc="novel", q="Marta")
    tally, line = page.locator("#tally"), page.locator("p:has(mark.current)")

    def assert_at(number, words):
        expect(tally).to_have_text(f"{number} of 392")
        expect(line).to_contain_text(f", {words}.")
        expect(page.locator("mark.current")).to_have_text("Marta")
        expect(page.locator("mark.current")).to_be_in_viewport()

    expect(tally).to_have_text("392 matches")
    assert page.locator("#map .place").count() > 370
    page.evaluate(  # faster than any answer can come
        """() => { for (let n = 0; n < 150; n++) document.body.dispatchEvent(
            new KeyboardEvent("keydown", { key: "j", bubbles: true })); }"""
    )
    assert_at(150, "6:9")

    page.get_by_role("button", name="Chapter 12, 28 matches").click()
    expect(page.locator("#position")).to_have_text("Chapter 12")
    press(page, "j")
    assert_at(309, "12:0")
    page.get_by_text("12:20.").evaluate("(line) => line.scrollIntoView({ block: 'center' })")
    top = page.get_by_text("12:20.").bounding_box()["y"]
    expect(page).to_have_url(re.compile(r"to=3[34]\d{4}$"))  # the place is saved after a pause
    page.reload()
    expect(tally).to_have_text("392 matches")  # marking them draws the text again
    expect(page.get_by_text("12:20.")).to_be_in_viewport()
    assert page.get_by_text("12:20.").bounding_box()["y"] == pytest.approx(top, abs=2)
    press(page, "j")
    expect(line).to_be_in_viewport()
    assert 309 + 5 < int(tally.text_content().split()[0]) <= 309 + 20

    press(page, "End")
    expect(page.get_by_text("Last words.")).to_be_in_viewport()
    assert len(page.locator(".text").text_content()) < len(NOVEL.text) / 2


@both
def test_the_address_opens_at_the_match_or_section_that_was_being_read(visit, site):
    page = visit(site, doc="novel", q="Marta")
    tally, position = page.locator("#tally"), page.locator("#position")

    def share(ending):
        expect(page).to_have_url(re.compile(ending))
        address = page.url
        page.goto("about:blank")
        page.goto(address)

    expect(tally).to_have_text("392 matches")
    page.get_by_role("button", name="Chapter 3, 28 matches").click()
    expect(position).to_have_text("Chapter 3")
    press(page, "j")
    share("match=57$")
    expect(tally).to_have_text("57 of 392")
    expect(page.locator("p:has(mark.current)")).to_contain_text("3:0.")
    expect(page.locator("mark.current")).to_be_in_viewport()

    page.get_by_role("button", name="Chapter 9, 28 matches").click()
    share(f"to={NOVEL.sections[8].start}$")
    expect(position).to_have_text("Chapter 9")
    expect(page.get_by_role("heading", name="Chapter 9")).to_be_in_viewport()

    page.get_by_label("Find in this document").fill("sea wall")
    share("match=5&find=sea.wall$")
    expect(page.locator("p:has(mark.current)")).to_contain_text("9:9.")
    expect(page.get_by_label("Find in this document")).to_have_value("sea wall")


@both
@pytest.mark.parametrize("columns", [2, 30], ids=["narrow", "wide"])
def test_a_long_table_keeps_its_header_in_view(visit, start, empty, columns):
    rows = [[f"{name}.{column}" for column in range(columns)] for name in ("Head", *range(60))]
    rows.insert(1, ["---"] * columns)
    empty.add([Document("a.md", "\n".join(f"|{'|'.join(row)}|" for row in rows))], words_only=True)
    page = visit(start().url, doc="a.md")

    page.get_by_label("Find in this document").fill("40.0")

    expect(page.locator("mark.current")).to_be_in_viewport()
    header, bar = page.locator("th").first, page.locator("#reader header").bounding_box()
    expect(header).to_be_in_viewport()
    assert header.bounding_box()["y"] == pytest.approx(bar["y"] + bar["height"], abs=2)


def test_a_pdf_opens_at_its_page_and_a_web_page_is_only_saved(visit, start, empty, tmp_path):
    """In Chromium alone, since Playwright sees no downloads of a Firefox as it is shipped."""
    pdf = typeset(at(72, 700, "The first page."), at(72, 700, "As Figure 3 shows, kites fly."))
    (tmp_path / "paper.pdf").write_bytes(pdf)
    (tmp_path / "page.html").write_text(f"<p>Otters swim.</p>{MARKUP}")
    empty.add(read_corpus(tmp_path))
    root = start().url
    page = visit(root, q="figure", mode="bm25")
    page.evaluate(  # a browser's own PDF viewer cannot be driven
        "() => { open = () => ({ close() {}, location: { replace: (url) => (self.url = url) } }); }"
    )

    with page.expect_response("**/documents/file?*"):
        page.get_by_role("button", name="Open the PDF at page 2").click()
    opened = "async () => { while (!self.url) await new Promise(setTimeout); return self.url; }"
    assert re.fullmatch(f"blob:{root}/.*#page=2", page.evaluate(opened))
    (tmp_path / "paper.pdf").unlink()
    page.get_by_role("button", name="Open the PDF").click()
    expect(page.locator(".hit").get_by_role("alert")).to_contain_text("moved or deleted")

    visit(root, doc="page.html")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download").click()
    assert saving.value.suggested_filename == "page.html"
    assert page.evaluate("window.ran") is None
    (tmp_path / "page.html").write_text("Another text")
    expect(page.locator("#notice")).to_contain_text("Its file has changed")


@both
def test_markup_is_shown_as_text_and_nothing_is_fetched_for_it(visit, site):
    query = f"zebra {MARKUP}"
    page, asked = visit(site, q=query, mode="bm25"), []
    page.on("request", lambda request: asked.append(request.url))
    hit = page.locator(".hit").first

    def assert_inert():
        assert page.locator("body script, iframe, main img, nav img, [href^=java]").count() == 0
        assert page.evaluate("window.ran") is None

    expect(hit.locator("h2")).to_have_text(ODD.title)
    expect(hit.locator(".id")).to_have_text(ODD.id)
    expect(hit.locator(".words")).to_have_text(ODD.text)
    expect(page.locator("#fields")).to_contain_text(MARKUP)
    assert page.title() == f"{query} · Search"
    hit.locator(".chip").click()  # its field and value need quoting
    expect(page.get_by_role("status")).to_have_text("1 document")
    hit.get_by_role("button", name="Why").click()
    expect(page.locator(".signals")).to_contain_text("onerror")
    for part in ("h2", ".words"):
        expect(hit.locator(f"{part} mark").last).to_have_text("zebra")
    assert_inert()

    hit.locator("h2 a").click()
    expect(page.locator(".text")).to_have_text(ODD.text)
    expect(page.locator(".text mark")).to_have_text(["window.ran=1"] * 2)  # the quoted phrase
    expect(page.locator("#outline")).to_contain_text(MARKUP)
    expect(page.locator(".facts")).to_contain_text(MARKUP * 2)
    expect(page.locator(".facts")).to_contain_text("9223372036854775807")
    assert_inert()

    visit(site, doc="guide.md")
    for shown in ("A buoy", "<script>window.ran=1</script>", '<iframe src="/frame">'):
        expect(page.locator(".text")).to_contain_text(shown)
    assert_inert()
    assert [url for url in asked if url.endswith(("/x", "/buoy.png", "/frame"))] == []


def views(visit, site, width):
    """Yields the page in each of its views."""
    page = visit(site, width=width, q="moor dues zebra", where="id != 'x'", mode="hybrid", k=3)
    if width < 1024:
        page.get_by_role("button", name="Filters").click()
    page.get_by_role("button", name="Why this hit").first.click()
    for name in ("Every signal", "Token by token"):
        page.get_by_text(name).click()
    expect(page.locator(".grid")).to_be_visible()
    expect(page.locator("#fields details").first).to_be_visible()
    yield page
    visit(site, q="moor", unit="passage", where="by = 'ng and li' or id = 'guide.md'", k=2)
    page.get_by_role("button", name="Why this hit").first.click()
    expect(page.locator(".reason")).to_be_visible()
    yield page
    visit(site, doc="guide.md", q="moor")
    page.get_by_role("button", name="Next match").click()
    expect(page.locator("mark.current")).to_be_in_viewport()
    expect(page.locator("#best li").first).to_be_attached()
    yield page


@both
def test_a_phone_needs_no_sideways_scrolling_and_has_the_outline_behind_a_button(visit, site):
    for page in views(visit, site, 320):
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

    entry = page.locator("#outline").get_by_role("button", name="Dues")
    expect(entry).to_be_hidden()
    page.get_by_role("button", name="Outline").click()
    entry.click()
    expect(entry).to_be_hidden()
    expect(page.get_by_role("heading", name="Dues")).to_be_in_viewport()


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_axe_finds_nothing(visit, site, width, scheme):
    if not AXE.exists():
        lacking("needs axe-core: run npm ci")
    check = """async () => (await axe.run({ resultTypes: ["violations"], preload: false }))
        .violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))"""
    brightness = "+getComputedStyle(document.documentElement).backgroundColor.match(/\\d+/)"

    for page in views(visit, site, width):
        page.emulate_media(color_scheme=scheme)
        page.evaluate("scrollTo(0, 0)")
        page.evaluate(AXE.read_text(encoding="utf-8"))

        assert page.evaluate(check) == []
        assert (page.evaluate(brightness) < 50) == (scheme == "dark")


@pytest.fixture(scope="module")
def proxy(serving, demo, tmp_path_factory):
    """The manual's nginx configuration, on a free loopback port with a certificate of its own."""
    nginx, openssl = program("nginx", "nginx"), program("OpenSSL", "openssl")
    folder = tmp_path_factory.mktemp("nginx")
    certify = "req -x509 -nodes -subj /CN=127.0.0.1 -newkey rsa:2048 -keyout key.pem -out cert.pem"
    subprocess.run([openssl, *certify.split()], cwd=folder, check=True, capture_output=True)
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    manual = (ROOT / "docs" / "server.md").read_text(encoding="utf-8")
    block = manual.partition("```nginx\n")[2].partition("```")[0]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/tls/", "")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)

    with serving(demo, token="a-token-for-the-tests") as client:
        block = block.replace("http://127.0.0.1:8000", client.url)
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}"
            f"http {{ access_log off; {scratch} {block} }}"
        )
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as server:
            try:
                while not (folder / "pid").exists():  # which it writes once it listens
                    assert server.poll() is None
                    time.sleep(0.02)
                yield f"https://127.0.0.1:{port}/search"
            finally:
                server.terminate()


def test_behind_nginx_with_tls_and_a_path_prefix(visit, proxy, demo):
    page, hit = visit(proxy, q="ferry power"), demo.search("ferry power")[0]

    page.get_by_label("Token", exact=True).fill("a-token-for-the-tests")
    press(page, "Enter")
    expect(page.locator("#fields details")).to_have_count(3)
    page.get_by_role("button", name="Why this hit").first.click()
    expect(page.locator(".reason")).to_be_visible()
    page.locator(".hit h2 a").first.click()
    for _ in ("opened", "reloaded"):
        expect(page.locator(".found").first).to_be_in_viewport()
        expect(page.locator("#reader h1")).to_have_text(hit.title or hit.id)
        page.reload()

    assert page.url.startswith(f"{proxy}/?")
    assert page.evaluate("Object.keys(sessionStorage)") == ["xlnet-retrieval-token/search"]
