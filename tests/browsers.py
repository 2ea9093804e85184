"""Headless browsers that reach nothing but loopback, and the programs that their tests need."""

import os
import shutil

import pytest

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    # One process for all pages starts in half the time.
    "fission.autostart": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


def lacking(reason):
    """Skip the test, or in CI fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(what, *names):
    search_path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    found = (shutil.which(name, path=search_path) for name in names)
    return next(filter(None, found), None) or lacking(f"needs {what}: put {names[0]} on PATH")


def chromium(playwright):
    names = (os.environ.get("XLNET_RETRIEVAL_TEST_BROWSER", "chromium"), "chromium-browser")
    path = program("Chromium", *names)
    return playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


def firefox(playwright):
    """A Firefox as it is shipped, which Playwright drives through WebDriver BiDi."""
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program("Firefox", "firefox-esr", "firefox"),
        firefox_user_prefs=FIREFOX_PREFERENCES,
    )
