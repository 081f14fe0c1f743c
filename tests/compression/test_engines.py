import os

import pytest

from tests.support.talk import THREAD, events, fetches, prose, python, say, thread
from turngraph import CompactionPlan, ContextEngine, SettingsError, delete_thread
from turngraph.state.messages import fingerprint, point_at


class Idle(ContextEngine):
    def compress(self, job):
        return CompactionPlan(job.record)


class Nibbler(ContextEngine):
    """Saves about 1% each time."""

    def compress(self, job):
        done = job.record.get("replacements", {})
        message = next(m for m in job.transcript if m.type == "tool" and m.id not in done)
        replacements = {**done, message.id: {"of": fingerprint(message), "text": message.text[:-400]}}
        return CompactionPlan({**job.record, "replacements": replacements, "through": point_at(job.transcript, 0)})


def test_the_lifecycle_runs_in_order_with_its_state_in_each_threads_checkpoint(build, provider):
    log = []

    class Counting(Idle):
        def on_session_start(self, thread_id):
            log.append(f"start {thread_id}")
            return {"responses": 0}

        def update_from_response(self, state, pressure):
            return {"responses": state["responses"] + 1}

        def on_session_end(self, thread_id, messages):
            log.append(f"end {thread_id} {len(messages)}")

    for config in (THREAD, THREAD, thread("u")):
        agent = build(engine=Counting())
        agent.invoke(say("hi"), config)
    assert agent.get_state(THREAD).values["context_meter"]["engine"] == {"responses": 2}
    delete_thread(agent, THREAD)
    assert log == ["start t", "start u", "end t 4"]


@pytest.mark.parametrize(("engine", "changed"), [(Nibbler(), True), (Idle(), False)])
def test_two_poor_compactions_stop_the_automatic_ones_but_a_full_window_still_fits(build, provider, engine, changed):
    agent = build(window=8000, engine=engine, compression_threshold=0.5)
    provider.will(*fetches(22))
    agent.invoke(say("go"), THREAD)
    first, second, third = events(agent, "compaction")[:3]
    assert [first["changed"], second["changed"]] == [changed] * 2
    assert [held["reason"] for held in events(agent, "compaction_held")] == ["ineffective"]
    assert third["trigger"] == "full"
    assert third["step"] > second["step"] + 3
    assert not provider.refused


def test_preflight_defers_to_the_providers_count_while_little_has_been_added(build, provider):
    agent = build(window=64_000, early_compaction=False, compression_threshold=0.1)
    provider.will(*fetches(12))
    agent.invoke(say("go"), THREAD)
    routes = agent.stream(say(prose(1500)), THREAD, stream_mode="updates")
    assert (
        "little has been added"
        in next(u["preflight_check"] for u in routes if "preflight_check" in u)["context_route"]["why"]
    )
    routes.close()
    agent.invoke(say(prose(5000)), THREAD)
    assert events(agent, "compaction")[0]["trigger"] == "preflight"


def test_masking_never_calls_a_model(build, provider):
    agent = build(window=4000, context_engine="masking")
    provider.will(*fetches(60))
    agent.invoke(say("go"), THREAD)
    assert any(event["removed"] for event in events(agent, "compaction"))
    assert not provider.summary_requests
    assert not provider.refused


def test_an_engine_is_found_by_its_entry_point_and_an_unknown_name_lists_the_choices(build, tmp_path):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[turngraph.engines]\nidle = tests.compression.test_engines:Idle\n")
    code = (
        "from turngraph import *; create_context_agent('m', settings=Settings(context_engine='idle')); print('found')"
    )
    assert python(code, env={**os.environ, "PYTHONPATH": str(tmp_path)}).stdout == "found\n"
    with pytest.raises(SettingsError, match="compressor, masking"):
        build(context_engine="idle")
