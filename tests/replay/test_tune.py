"""From logs to settings, and from any checkpointer's thread to a log."""

import operator
import sqlite3
import tomllib
from typing import Annotated, TypedDict

import pytest
from click.testing import CliRunner
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from tests.support.talk import THREAD, fetch, history, prose, thread
from turngraph import InputError, ScriptedModel, Settings, compare_policies, replay_conversation
from turngraph.cli.main import tune as tune_command
from turngraph.replay.tuning import tune

pytestmark = pytest.mark.slow


def chat(turns, words=150):
    return [{"role": role, "content": prose(words, n)} for n in range(turns) for role in ("user", "assistant")]


@pytest.fixture
def wasteful():
    """It compacts a short chat that would have fitted, which costs more and keeps no more."""
    return Settings(context_window=8000, max_output_tokens=300, compression_threshold=0.35)


def test_a_setting_is_chosen_on_some_logs_checked_on_the_others_and_printed(wasteful):
    tuning = tune({"long": chat(11), "short": chat(10)}, wasteful)
    assert tuning.tried.logs == ["long"]
    assert tuning.changes["compression_threshold"] > 0.35
    assert tomllib.loads(tuning.toml) == tuning.changes
    assert {name: getattr(eval(tuning.python), name) for name in tuning.changes} == tuning.changes
    alone = compare_policies(chat(10), {"default": {}, "chosen": tuning.changes}, wasteful)
    assert list(tuning.checked.values()) == list(alone.totals.values())
    assert "Checked on short" in repr(tuning)
    assert "<svg" in tuning.to_html()


def test_a_single_log_is_checked_on_its_second_half(wasteful):
    tuning = tune(chat(20), wasteful)
    assert tuning.tried.totals["default"].steps == tuning.checked["default"].steps == 10
    whole = replay_conversation(chat(20), wasteful).report.cost
    assert tuning.tried.totals["default"].cost + tuning.checked["default"].cost == pytest.approx(whole, rel=0.02)


def test_a_gain_that_does_not_hold_on_the_other_logs_is_not_recommended(wasteful):
    tuning = tune([chat(11), chat(2, words=5)], wasteful)
    assert tuning.changes == {}
    assert "The default is as good" in tuning.advice
    assert "not where it was checked" in tuning.advice


def plain_agent(saver):
    reply = AIMessage("Done.", response_metadata={"model_name": "gpt-5"})
    agent = create_agent(ScriptedModel(script=lambda _: reply), [fetch], checkpointer=saver)
    agent.invoke({"messages": [*history(12), ("user", "ok")]}, THREAD)
    return agent


def test_a_thread_that_never_used_turngraph_is_a_log_and_is_priced_as_its_model():
    agent = plain_agent(saver := InMemorySaver())
    small = Settings(context_window=4000, max_output_tokens=300)
    expected = replay_conversation(agent.get_state(THREAD).values["messages"], small)
    for replay in (replay_conversation((agent, THREAD), small), replay_conversation(saver, small, config=THREAD)):
        assert replay.unmanaged_tokens == expected.unmanaged_tokens
        assert (replay.report.window, replay.report.spending[0].priced_as) == (4000, "openai:gpt-5")
        assert replay.report.compactions
        assert replay.unmanaged_dollars > 0
    with pytest.raises(InputError, match="there is no thread 'other'"):
        replay_conversation((saver, thread("other")))


def test_the_conversation_may_have_another_key_and_a_checkpointer_stands_for_its_threads():
    class State(TypedDict):
        chat: Annotated[list, operator.add]

    builder = StateGraph(State).add_node("answer", lambda _: {"chat": [AIMessage("Hello.")]})
    graph = builder.add_edge(START, "answer").compile(saver := InMemorySaver())
    for name in ("a", "b", "b"):
        graph.invoke({"chat": [("user", "Hi.")]}, thread(name))
    graph.invoke({"chat": []}, thread("unanswered"), interrupt_before=["answer"])
    rows = compare_policies(saver, ["default"]).rows()
    assert [(row["log"], row["steps"]) for row in rows] == [("a", 1), ("b", 2)]


def test_the_command_tunes_on_another_programs_database_and_leaves_it_unchanged(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNGRAPH_HOME", str(home))
    connection = sqlite3.connect("theirs.db", check_same_thread=False)
    plain_agent(SqliteSaver(connection))
    connection.close()
    before = (tmp_path / "theirs.db").read_bytes()
    shown = CliRunner().invoke(tune_command, ["--database", "theirs.db"], catch_exceptions=False).stdout
    assert "The default is as good. No policy compacted at all" in shown
    assert "<svg" in (tmp_path / "tuning.html").read_text()
    assert (tmp_path / "theirs.db").read_bytes() == before
