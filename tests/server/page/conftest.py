from functools import cache
from urllib.parse import urlencode

import browsers
import pytest
from page_documents import GUIDE, MANUAL, NOTES, NOVEL, ODD
from playwright.sync_api import expect, sync_playwright

SIZE = {"width": 1200, "height": 700}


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


@pytest.fixture(scope="module")
def tab_in(launch):
    """Gives one tab for each browser, since a new one costs more than most tests do."""
    return cache(lambda name: launch(name).new_page(viewport=SIZE, ignore_https_errors=True))


@pytest.fixture
def visit(tab_in, browser_name):
    """Opens the page, which must raise nothing, break no policy and ask no other server."""
    page, faults, roots = tab_in(browser_name), [], []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": on_console,
        "request": lambda request: (
            request.url.startswith(tuple(roots)) or faults.append(request.url)
        ),
    }

    def go(root, width=None, **state):
        roots.extend([f"{root}/", f"blob:{root}/"])
        if width:
            page.set_viewport_size(SIZE | {"width": width})
        page.goto(f"{root}/?{urlencode(state)}")
        return page

    page.set_default_timeout(60_000)
    page.set_default_navigation_timeout(180_000)  # the first waits for the browser to start
    page.set_viewport_size(SIZE)
    if browser_name == "chromium":  # it is slow to start intercepting in a page that has loaded
        page.route("**/never-asked", lambda route: route.abort())
    for event, listener in listeners.items():
        page.on(event, listener)
    yield go
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.unroute_all()
    page.goto("about:blank")
    assert faults == []
