"""The report's page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.provider import SUMMARY, call
from tests.support.talk import IMAGE, THREAD, fetch, history, prose, say, thread
from turngraph import OpenAIChat, compress, context_report, replay_conversation

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]


def expect_step(page, number):
    expect(page.locator("#number")).to_have_value(str(number))


def open_rows(page):
    """A row is filled in only some time after it opens."""
    rows = page.locator("#rows details")
    expect(rows.first).to_be_attached()
    rows.evaluate_all("rows => rows.forEach(row => row.open = true)")
    expect(page.locator("#rows pre")).to_have_count(rows.count())


def texts_sent(page):
    open_rows(page)
    return page.locator("#rows pre").all_text_contents()


def frame(page, index):
    """`page.frames` may not list a sandboxed frame yet when its page has loaded."""
    inside = page.locator("iframe").nth(index).content_frame
    expect(inside.locator("body")).to_have_class("ready")
    return inside


def test_a_step_is_picked_on_the_chart_with_keys_by_number_and_by_address(report, open_page):
    page, compacted = open_page(report.to_html(), "#step=3"), report.compactions[0].after_step + 1
    expect_step(page, 3)
    for key, number in [("ArrowRight", 4), ("Shift+ArrowRight", compacted), ("ArrowLeft", compacted - 1)]:
        page.keyboard.press(key)
        expect_step(page, number)
    page.click("#plot", position={"x": page.locator("#plot").bounding_box()["width"] * 4.5 / 17, "y": 50})
    expect_step(page, 5)
    expect(page.locator("#facts")).to_contain_text(f"{report.steps[4].prompt_tokens:,}")
    for key in ("Home", "ArrowLeft"):
        page.keyboard.press(key)
        expect_step(page, 1)
    page.fill("#number", "999")
    page.press("#number", "Enter")
    expect_step(page, 17)


def test_every_step_shows_the_text_that_the_provider_got(report, provider, open_page):
    page = open_page(report.to_html("exact"), "#step=1")
    for number, request in enumerate(provider.requests, 1):
        expect_step(page, number)
        shown = texts_sent(page)[len(request.tools) :]
        without_calls = [text for text in shown if not text.startswith("calls fetch")]
        assert "\n".join(without_calls).split() == request.text.split()
        page.keyboard.press("ArrowRight")


def test_the_cache_ends_before_what_is_new_and_a_compaction_shows_what_it_did(report, open_page):
    page = open_page(report.to_html(), "#step=3")
    after_the_cache = page.locator(".divider.cache ~ details")
    expect(after_the_cache).to_have_count(2)
    expect(after_the_cache.last).to_contain_text("page 1 begins")

    compaction = report.compactions[0]
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator("#facts")).to_contain_text(f"{compaction.tokens_before:,} → {compaction.tokens_after:,}")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"First difference: result fetch \(\w+\), line 1,"))
    shortened = page.locator(".list", has_text="Shortened").locator("details")
    expect(shortened).to_have_count(len(compaction.shortened))
    shortened.first.click()
    expect(shortened.first.locator("pre").first).to_contain_text("page 0 begins")


def test_a_handoff_shows_what_was_written_and_removed_even_before_it_is_sent(build, open_page):
    agent = build(protect_first_n=0)
    agent.invoke({"messages": [*history(20), ("user", "ok")]}, THREAD)
    compress(agent, THREAD)
    unsent = open_page(context_report(agent, THREAD).to_html())
    agent.invoke(say("again"), THREAD)
    sent = open_page(context_report(agent, THREAD).to_html())
    for page, when, removed in [(unsent, "after", "Compacted"), (sent, "before", "Removed")]:
        expect(page.locator("#facts")).to_contain_text(f"Compaction {when} this step")
        expect(page.locator(".list", has_text="Wrote")).to_contain_text(SUMMARY)
        expect(page.locator(".list", has=page.locator("h3", has_text=removed))).to_contain_text("page 3 begins")


def test_a_search_finds_the_step_at_which_a_phrase_left_the_view(report, provider, open_page):
    line = fetch(2).splitlines()[5:7]
    held = [number for number, request in enumerate(provider.requests, 1) if "\n".join(line) in request.text]
    page = open_page(report.to_html())
    page.keyboard.press("/")
    page.keyboard.insert_text(" ".join(line).upper())
    expect(page.locator("#found")).to_have_text(
        f"In view from step {held[0]} to step {held[-1]}. It left the view at step {held[-1] + 1}, "
        "when a result of fetch was shortened by a compaction."
    )
    page.keyboard.press("Enter")
    expect_step(page, held[0])
    expect(page.locator("#rows mark")).to_have_count(1)
    page.locator("#found button").last.click()
    expect_step(page, held[-1] + 1)
    expect(page.locator("#rows mark")).to_have_count(0)
    page.fill("#search", "(never.*said[")
    expect(page.locator("#found")).to_contain_text("No request holds this phrase")


@pytest.mark.parametrize("is_inline", [False, True])
def test_markup_in_a_thread_stays_text(build, provider, open_page, is_inline):
    markup = (
        '</script><!--<script>alert(1)</script>\'></iframe><img src=x onerror="alert(1)">&amp; {{ 7 * 7 }} 😀\u2028'
    )
    config = thread(markup)
    agent = build([fetch], system_prompt=markup, model=OpenAIChat(model=markup, base_url=provider.url))
    provider.will(call("fetch", page=markup), markup)
    agent.invoke(say([{"type": "text", "text": markup}, IMAGE]), config)
    report = context_report(agent, config)
    page = open_page(report._repr_html_() if is_inline else report.to_html())
    viewer = frame(page, 0) if is_inline else page
    viewer.locator("#search").fill("<img src=x")
    expect(viewer.locator("#found")).to_contain_text("In view from step 1")
    assert any(text.startswith(f"{markup}\n[image image/png") for text in texts_sent(viewer))
    assert viewer.locator("img, iframe").count() == page.locator("img").count() == 0
    assert markup in viewer.locator("h1").text_content()


def test_two_reports_in_one_notebook_keep_to_themselves(report, open_page):
    page = open_page(f"<h1>Notebook</h1>{report._repr_html_()}{report._repr_html_()}")
    first, second = frame(page, 0), frame(page, 1)
    first.locator("#previous").click()
    expect_step(first, 16)
    page.keyboard.press("ArrowLeft")
    expect_step(first, 15)
    expect_step(second, 17)
    expect(page.locator("h1")).to_have_css("font-size", "32px")


def test_the_page_fits_a_phone_follows_the_dark_theme_and_has_its_figures_with_no_script(report, open_page):
    phone = open_page(report.to_html(), viewport={"width": 340, "height": 700}, color_scheme="dark")
    phone.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    open_rows(phone)
    expect(phone.locator("html")).to_have_js_property("scrollWidth", 340)
    still = open_page(report.to_html(), java_script_enabled=False)
    expect(still.locator("#cost")).to_contain_text("No price is known for test")
    expect(still.locator("#plot svg")).to_be_visible()
    expect(still.locator("#search")).to_be_hidden()
    expect(still.locator("body")).to_have_css("color", "rgb(26, 34, 48)")
    expect(phone.locator("body")).to_have_css("color", "rgb(227, 232, 239)")


def test_a_page_with_no_text_or_no_requests_still_steps(build, report, open_page):
    page = open_page(report.to_html("none"))
    page.keyboard.press("Shift+ArrowLeft")
    expect(page.locator("#facts")).to_contain_text("Compaction before this step")
    assert set(texts_sent(page)) == {"(no text)"}
    page = open_page(context_report(build(), THREAD, requests=False).to_html())
    page.keyboard.press("Shift+ArrowLeft")
    expect(page.locator("#rows")).to_contain_text("made without its requests")
    expect(page.locator("#facts")).to_contain_text("begins")


def test_a_replay_has_the_viewer_too(open_page):
    page = open_page(replay_conversation(history(3)).to_html())
    assert fetch(2).splitlines()[1] in "".join(texts_sent(page))


def test_the_notes_that_a_compaction_adds_to_a_result_are_shown_as_written_by_it(build, provider, project, open_page):
    for number in range(12):
        (project / f"file{number}.txt").write_text(f"The rate_table of part {number}.\n{prose(500, number)}")
    provider.will(*(call("read_file", path=f"file{number}.txt") for number in range(12)))
    agent = build([], window=8000, builtin_tools=["read_file"], cwd=project)
    agent.invoke(say("Read about rate_table."), THREAD)
    page = open_page(context_report(agent, THREAD).to_html(), "#step=1")
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator(".list", has_text="Wrote").locator(".notes").first).to_contain_text("working-set")
