from functools import cache
from urllib.parse import urlencode

import browsers
import pytest
from page_documents import GUIDE, MANUAL, NOTES, NOVEL, ODD
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def launch():
    """Gives a browser by name, which starts when it is first asked for."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield cache(lambda name: getattr(browsers, name)(playwright))


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture(scope="session")
def shelf(new_index):
    """Never written to."""
    with new_index() as index:
        index.add([ODD, GUIDE, NOVEL, MANUAL, *NOTES])
        yield index


@pytest.fixture(scope="module")
def site(serving, shelf):
    with serving(shelf) as client:
        yield client.url


@pytest.fixture
def visit(launch, browser_name):
    """Opens the page, which must raise nothing, break no policy and ask no other server."""
    size = {"width": 1200, "height": 700}
    context = launch(browser_name).new_context(viewport=size, ignore_https_errors=True)
    context.set_default_timeout(60_000)
    page, faults, roots = context.new_page(), [], []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", on_console)
    page.on("request", lambda r: r.url.startswith(tuple(roots)) or faults.append(r.url))

    def go(root, width=None, **state):
        roots.append(f"{root}/")
        if width:
            page.set_viewport_size(size | {"width": width})
        page.goto(f"{root}/?{urlencode(state)}")
        return page

    yield go
    context.close()
    assert faults == []
