"""Helpers that test an HTML page in Chromium."""

import shutil
from contextlib import contextmanager

import pytest

VIEWPORT_WIDTHS = (1280, 360)  # a desktop and a phone


@contextmanager
def open_page(path):
    """Open `path` offline, and assert that it causes no other request, dialog or log message."""
    executable = shutil.which("chromium") or pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        page = browser.new_page(offline=True)
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert events == [path.as_uri()]


def assert_valid_page(page):
    """Assert that links and images are valid, and that no viewport width causes overflow."""
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("[...document.links].every(a => document.querySelector(a.hash))")
    for width in VIEWPORT_WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        images = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.width, i.alt])")
        assert images
        assert all(intrinsic > 0 and rendered >= 300 and alt for intrinsic, rendered, alt in images)
