import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.talk import THREAD, fetches, say
from turngraph import context_report

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("chromium is not installed")
    expect.set_options(timeout=30_000)  # The default of 5 seconds is too short for a busy machine.
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield started
        started.close()


@pytest.fixture
def open_page(browser, tmp_path):
    """Open HTML from a file. The test fails if the page raises an error, opens a dialog or loads anything."""
    problems, pages = [], []

    def open_html(html, address="", **options):
        (path := tmp_path / f"{len(pages)}.html").write_text(html, encoding="utf-8")
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url))
        page.goto(path.as_uri() + address)
        if options.get("java_script_enabled", True) and page.locator("script").count():
            expect(page.locator("body")).to_have_class("ready")
        return page

    yield open_html
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture
def report(build, provider):
    agent = build(window=6000, background_summaries=False)
    provider.will(*fetches(16))
    agent.invoke(say("Fetch the pages."), THREAD)
    return context_report(agent, THREAD)
