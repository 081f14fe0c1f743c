"""The questions that people bring to the viewer and to a comparison, asked in a real browser."""

import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from playwright.sync_api import expect

from tests.report.test_viewer import expect_step, texts_sent
from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, fetch, history, prose, round_of, say, transcript
from turngraph import (
    ContextEngine,
    PlanBuilder,
    ScriptedModel,
    Settings,
    compare_policies,
    compress,
    context_report,
    create_context_agent,
    replay_conversation,
)

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
KEY = "sk-" + "Ab1" * 10
LINE = "return the total of all the open invoices"
FORGETFUL_LOG = [
    *history(0, request="Read it."),
    *round_of("read", {}, f"{prose(150)}\n{LINE}\napi_key = {KEY}\n{prose(150, 1)}", "a"),
    *(message for n in range(8) for message in round_of("fetch", {"page": n}, fetch(n), f"f{n}")),
    *round_of("edit", {"old": LINE, "api_key": KEY}, "Edited.", "b"),
    AIMessage("Done."),
]


class LastSteps(ContextEngine):
    def compress(self, job):
        plan = PlanBuilder(job)
        return plan.cut(plan.start_of_step(last=1), notes=False).plan()


@pytest.fixture
def small():
    return Settings(context_window=4000, max_output_tokens=300)


def test_the_address_follows_the_step_and_says_when_it_names_none(report, open_page):
    page = open_page(report.to_html())
    page.keyboard.press("ArrowLeft")
    expect(page).to_have_url(re.compile("#step=16$"))
    page.reload()
    expect_step(page, 16)
    for wrong in ("99", "0", "two", "1.5"):
        page.goto(f"{page.url.partition('#')[0]}#step={wrong}")
        expect(page.locator("#problem")).to_contain_text(f"has no step {wrong}. Its steps are 1 to 17")
    page.click("#previous")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_replay_gives_each_steps_cost_and_jumps_to_the_costliest(small, open_page):
    replay = replay_conversation(FORGETFUL_LOG, small, engine=LastSteps())
    costliest = max(replay.report.steps, key=lambda step: step.cost)
    page = open_page(replay.to_html())
    page.click("#costliest")
    expect_step(page, costliest.number)
    expect(page.locator("#facts")).to_contain_text(f"{costliest.cost:,.0f} weighted tokens")
    page.click("#forgotten summary")
    page.locator("#forgotten tr", has_text=LINE).locator("button").click()
    expect_step(page, 10)
    expect(page.locator("#found")).to_contain_text("It left the view")
    assert KEY not in page.content()


def test_a_comparison_lists_what_a_policy_lost_with_a_link_to_the_step(small, open_page):
    comparison = compare_policies(FORGETFUL_LOG, [LastSteps(), {"context_window": 50_000}], small)
    page = open_page(comparison.to_html(), viewport={"width": 900, "height": 300})
    page.locator("summary", has_text="LastSteps").click()
    page.locator("tr", has_text=LINE).get_by_role("link", name="step 10").click()
    expect(page.locator(":target h3")).to_be_in_viewport()
    expect(page.locator(":target pre")).to_contain_text(f'old: "{LINE}"')
    assert KEY not in page.content()
    assert KEY in comparison.to_html(text="exact")
    assert LINE not in comparison.to_html(text="none")


def test_a_search_finds_a_phrase_as_its_reader_sees_it(build, open_page):
    found_by = {
        "  9\tthe quick brown\n 10\tfox jumps": "brown fox jumps",
        "3→first half of it,\n4→  second half": "of it, second",
        "\x1b[1;31mFAIL\x1b[0mED \x1b[32mtest_total\x1b[0m": "failed test_total",
        "压缩不会改变\n对话记录": "改变对话",
        "the user’s “own” words": 'user\'s "own"',
        "it's straight": "it’s straight",
        '{"text": "escaped\\nin json"}': "escaped in json",
        "cafe\u0301 noir": "café noir",
    }
    (agent := build()).invoke(say("\n".join(found_by)), THREAD)
    page = open_page(context_report(agent, THREAD).to_html())
    for phrase in found_by.values():
        page.fill("#search", "")
        expect(page.locator("#found")).to_be_empty()  # Or the last phrase's answer would pass for this one's.
        page.fill("#search", phrase)
        page.keyboard.press("Enter")
        expect(page.locator("#found")).to_contain_text("In view at step 1")
    page.fill("#search", "quickbrown")
    expect(page.locator("#found")).to_have_text("No request holds this phrase.")


def test_a_search_says_that_redaction_may_hide_a_phrase(build, open_page):
    (agent := build()).invoke(say(f"Use {KEY}"), THREAD)
    page = open_page(context_report(agent, THREAD).to_html())
    page.fill("#search", KEY)
    expect(page.locator("#found")).to_contain_text("Redaction may hide it")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desk", "phone"])
def test_a_search_leads_to_the_compaction_which_says_why_it_ran_and_the_arrows_go_on(report, open_page, device):
    page = open_page(report.to_html(), **device)
    page.fill("#search", " ".join(fetch(7).splitlines()[9:11]))
    page.keyboard.press("ArrowLeft")
    expect_step(page, 16)
    page.locator("#found button").last.click()
    expect(page.locator(".compaction")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".compaction")).to_contain_text(re.compile("request .* at which the engine compacts"))
    expect(page.locator(".lost mark")).to_have_count(1)


def test_of_two_messages_that_are_alike_the_later_is_the_new_one(build, open_page):
    agent = build(protect_first_n=0)
    agent.invoke({"messages": [*history(20), ("user", "Go on.")]}, THREAD)
    agent.invoke(say("Go on."), THREAD)
    compress(agent, THREAD)
    agent.invoke(say("Go on."), THREAD)
    for step in (2, 3):
        page = open_page(context_report(agent, THREAD).to_html(), f"#step={step}")
        expect_step(page, step)
        *earlier, last = page.locator("#rows .row.user", has_text="Go on.").all()
        assert earlier
        expect(last.locator(".badge.new")).to_have_count(1)
        expect(earlier[-1].locator(".badge.new")).to_have_count(0)


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (
            "One.\nThe sky is blue.",
            "One.\nThe sky is grey.",
            "line 2, column 12.wasThe sky is blue.nowThe sky is grey.",
        ),
        ("Total: 5", "Total: 5 ", "wasTotal: 5(ends here)nowTotal: 5␣"),
        ("a b\nc", "a\u00a0b\r\nc", "wasa␣b↵cnowa\\xa0b\\r↵c"),
        (f"Use {KEY}1 at noon", f"Use {KEY}2 at dusk", "in text that this page hides."),
    ],
    ids=["a word", "a space", "invisible", "a secret"],
)
def test_a_cache_miss_shows_the_first_real_difference(build, open_page, before, after, shown):
    (agent := build()).invoke(say(before), THREAD)
    edited = transcript(agent)[0].model_copy(update={"content": after})
    agent.invoke({"messages": [edited, ("user", "Next.")]}, THREAD)
    expect(open_page(context_report(agent, THREAD).to_html()).locator("#facts")).to_contain_text(shown)


@both_hosts
def test_a_subagents_requests_open_from_its_parents_step(build, provider, open_page):
    model = ScriptedModel(script=lambda _: "Found.")
    ours = create_context_agent(model, system_prompt="You research.", settings=Settings(context_window=8000))

    def research(topic: str) -> str:
        """Research a topic."""
        model.invoke("A call that no graph makes.")
        ours.invoke(say(f"Look into {topic} closely."))
        return create_agent(model).invoke(say("Check it twice."))["messages"][-1].text

    provider.will(call("research", topic="tides"))
    (agent := build([research])).invoke(say("go"), THREAD)
    page = open_page(context_report(agent, THREAD).to_html(), "#step=1")
    expect(page.locator("#facts .buttons button")).to_have_count(2)
    page.locator("#facts .buttons button").first.click()
    expect(page).to_have_url(re.compile("#step=1&subagent=1&request=1$"))
    page.reload()
    expect(page.locator("#request-title")).to_have_text("What research was sent at its step 1")
    assert all(text in "".join(texts_sent(page)) for text in ("You research.", "Look into tides closely."))
    page.locator("#facts .buttons button").last.click()
    expect(page).to_have_url(re.compile("request=2$"))
    assert texts_sent(page) == ["Check it twice."]
    page.click("#back")
    expect(page.locator("#request-title")).to_have_text("What was sent")
    assert texts_sent(page)[-1] == "go"


def test_both_pages_can_be_used_on_a_phone_and_follow_the_theme(small, open_page):
    comparison = compare_policies(FORGETFUL_LOG, [LastSteps(), "default"], small)
    replay = replay_conversation(FORGETFUL_LOG, small, engine=LastSteps())
    for html in (comparison.to_html(), replay.to_html()):
        page = open_page(html, color_scheme="dark", **PHONE)
        page.locator("details:not(.row)").evaluate_all("all => all.forEach(one => one.open = true)")
        boxes = "all => all.map(one => one.getBoundingClientRect().toJSON()).filter(box => box.width)"
        assert max(box["right"] for box in page.locator("td").evaluate_all(boxes)) <= 360
        assert min(box["height"] for box in page.locator("button, a, summary").evaluate_all(boxes)) >= 40
        expect(page.locator("td").first).to_have_css("color", "rgb(227, 232, 239)")
        expect(page.locator("td").first).to_have_css("background-color", "rgb(26, 32, 41)")
