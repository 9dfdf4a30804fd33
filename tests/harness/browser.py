"""A real browser for the pages that tidepack writes or serves."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.harness.tools import require

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)


@contextmanager
def self_contained_page(file):
    """Opens the file offline, and fails if it asks for anything else or a script raises an error."""
    with chromium() as browser:
        page, requests, errors = browser.new_context(offline=True).new_page(), [], []
        page.set_default_timeout(200_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(file.as_uri())
        yield page
        assert (requests, errors) == ([file.as_uri()], [])
