"""Renew docs/search-page.png: the demo corpus under the default model, in Chromium.

Usage: python scripts/write_screenshot.py [QUERY]
"""

import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from xlnet_retrieval import Index, read_corpus
from xlnet_retrieval.server import ServerSettings
from xlnet_retrieval.server.listener import Listener

ROOT = Path(__file__).parents[1]
QUERY = "how do I restart the pump"
WIDTH = 1030  # pixels, just enough for the filters to stand beside the hits


def photograph(address: str) -> None:
    sys.path.append(str(ROOT / "tests"))
    from browsers import chromium

    with sync_playwright() as playwright:
        size = {"width": WIDTH, "height": 1500}
        page = chromium(playwright).new_page(viewport=size, device_scale_factor=1.5)
        page.goto(address)
        page.get_by_role("button", name="Why this hit").first.click()
        page.locator(".reason").wait_for()
        page.locator("#fields details").first.wait_for()
        page.mouse.move(0, 0)
        hit = page.locator(".hit").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": hit["y"] + hit["height"] + 10}
        page.screenshot(path=ROOT / "docs" / "search-page.png", clip=clip)


def main(query: str = QUERY) -> None:
    with tempfile.TemporaryDirectory() as folder, Index.create(folder) as index:
        index.add(read_corpus(ROOT / "demo" / "corpus"))
        listener = Listener(index, ServerSettings(workers=0), "127.0.0.1", 0, no_token=True)
        server = threading.Thread(target=listener.run)
        server.start()
        try:
            photograph(f"{listener.url}/?{urlencode({'q': query})}")
        finally:
            listener.stop()
            server.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
