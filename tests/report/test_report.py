from html.parser import HTMLParser

import pytest

from tests.support.talk import THREAD, fetches, history, say, thread
from turngraph import compress, context_report


def test_the_parts_add_up_and_each_step_has_its_cost_and_cause(build, provider):
    agent = build(window=6000)
    provider.will(*fetches(20))
    agent.invoke(say("go"), THREAD)
    provider.caches = False
    agent.invoke(say("later"), THREAD)
    report = context_report(agent, THREAD)
    assert report.tokens == pytest.approx(provider.requests[-1].tokens, rel=0.03)
    assert {part.group for part in report.parts} == {
        "prompt, stable",
        "prompt, volatile",
        "tools",
        "handoff",
        "history",
    }
    assert [step.prompt_tokens for step in report.steps] == [request.tokens for request in provider.requests]
    first, second = (request.tokens for request in provider.requests[:2])
    assert report.steps[1].cost == pytest.approx(second - first + 0.1 * first + 5 * 5)
    assert {step.miss for step in report.steps} == {"first request", None, "compaction", "provider's cache expired"}
    assert "page 1 begins" in " ".join(message.preview for c in report.compactions for message in c.removed)
    assert report.cost < report.cost_without_cache


def test_transcript_text_stays_text_on_the_page_and_in_the_terminal(build):
    attack = '</td><script>alert(1)</script><img src=x onerror="alert(1)">[/bold]\x1b[2J'
    agent, config = build(protect_first_n=0), thread(attack)
    agent.invoke({"messages": [*history(20, request=attack), ("user", "ok")]}, config)
    compress(agent, config)
    report, tags, texts = context_report(agent, config), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report.to_html() + report._repr_html_())
    assert not tags & {"script", "img", "link", "iframe"}
    assert attack in texts
    assert "\x1b" not in repr(report)


def test_a_thread_with_no_steps_has_an_empty_report(build):
    report = context_report(build(), THREAD)
    assert "no request yet" in repr(report)
    assert "no request yet" in report.to_html()
