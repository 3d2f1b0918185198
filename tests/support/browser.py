"""A page in headless Chromium. Import the fixture: `from support.browser import page as page`."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support.processes import required_program

LOGIN = {"username": "ops", "password": "for-tests"}  # given to a server that asks for basic authentication

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page(tmp_path):
    """A script's error or a request beyond loopback fails the test. Its last look is kept as `page.png`."""
    faults = []

    def watch(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(f"It asked for {request.url}")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=required_program("chromium"), args=_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, http_credentials=LOGIN)
        page.on("request", watch)
        page.on("pageerror", lambda error: faults.append(str(error)))
        expect.set_options(timeout=30_000)
        yield page
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        browser.close()
    assert faults == []
