"""Opens a local page in headless Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def open_page(path, width=1280):
    """Give the Playwright page. A console error, a dialog or a request for any other file or host fails the test."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    address, faults = Path(path).resolve().as_uri(), []

    def guard(route):
        if route.request.url.partition("#")[0] == address:
            route.continue_()
        else:
            faults.append(f"request for {route.request.url}")
            route.abort()

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        page.route("**/*", guard)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog {dialog.message}"), dialog.dismiss()))
        page.goto(address)
        yield page
        page.evaluate("0")  # delivers the events that are still on their way
    assert not faults, faults
