"""Several policies on several logs, from Python and from the command line."""

import json
import re
import sys
import threading

import pytest
from click.testing import CliRunner
from langchain_core.messages import convert_to_openai_messages

from tests.support.talk import THREAD, fetches, history, prose, say
from turngraph import (
    Compressor,
    ContextWindowError,
    InputError,
    Masking,
    ScriptedModel,
    Settings,
    SettingsError,
    compare_policies,
    replay_conversation,
)
from turngraph.cli.main import cli

CHAT = [{"role": role, "content": f"{role} {n} {prose(300, n)}"} for n in range(10) for role in ("user", "assistant")]
WORK = convert_to_openai_messages(history(10))


@pytest.fixture
def small():
    return Settings(context_window=4000, max_output_tokens=300)


@pytest.fixture
def turngraph(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNGRAPH_HOME", str(home))
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "logs").mkdir()
    for name, log in (("chat", CHAT), ("work", WORK)):
        (tmp_path / f"logs/{name}.json").write_text(json.dumps(log))
    return lambda *arguments: CliRunner().invoke(cli, ["replay", *arguments], catch_exceptions=False)


@pytest.mark.slow
def test_each_policy_gets_the_figures_of_its_own_replays(small):
    policies = ["default", Masking(), {"compression_threshold": 0.5}, Settings(tail_share=0.5)]
    comparison = compare_policies({"chat": CHAT, "work": WORK}, policies, small)
    alone = [replay_conversation(log, small, engine="masking") for log in (CHAT, WORK)]
    assert list(comparison.totals) == ["default", "Masking", "compression_threshold=0.5", "tail_share=0.5"]
    assert comparison.totals["Masking"].cost == sum(replay.report.cost for replay in alone)
    assert comparison.totals["Masking"].loss == alone[0].loss + alone[1].loss
    assert comparison.totals["compression_threshold=0.5"].compactions > comparison.totals["default"].compactions
    assert {replay.report.window for replay in comparison.replays.values()} == {4000}
    assert len(json.loads(json.dumps(comparison.rows()))) == 8
    assert "2 logs, 21 steps" in repr(comparison)


@pytest.mark.slow
def test_a_policy_that_cannot_finish_is_reported_and_gets_no_total(small):
    off = {"compression_enabled": False}
    comparison = compare_policies([CHAT, CHAT[:2]], {"on": "default", "off": off}, small)
    assert comparison.logs == ["a recording", "a recording (2)"]
    assert list(comparison.totals) == ["on"]
    assert "off stopped in a recording" in comparison.to_html()
    with pytest.raises(ContextWindowError, match="no replay could finish"):
        compare_policies(CHAT, [off], small)


@pytest.mark.slow
def test_the_page_draws_each_policy_loads_nothing_and_keeps_names_as_text(small):
    name = '<script src="x">'
    comparison = compare_policies({name: CHAT, "short": CHAT[:2]}, {name: "masking", "ours": "default"}, small)
    for page in (comparison.to_html(), comparison._repr_html_()):
        assert len(re.findall("<circle", page)) == 2 * page.count("<svg") > 0
        assert "&lt;script" in page
        assert not re.search("<script|<link|<img|http:|https:", page)


@pytest.mark.parametrize(("chosen", "is_background"), [({}, False), ({"background_summaries": True}, True)])
@pytest.mark.slow
def test_summaries_are_not_in_the_background_unless_that_was_set(small, chosen, is_background):
    threads = set()
    writer = ScriptedModel(script=lambda _: threads.add(threading.current_thread().name) or "Summary.")
    replay_conversation(CHAT, small.changed(chosen), summary_model=writer)
    assert threads
    assert ("turngraph-summary" in threads) is is_background


@pytest.mark.slow
def test_an_engines_own_summaries_need_no_model_and_their_failure_is_told(small):
    class Writing(Compressor):
        def write_summary(self, request):
            return "Mine."

    class Broken(Compressor):
        def write_summary(self, request):
            raise KeyError("oops")

    comparison = compare_policies(CHAT, [Writing(), Broken()], small)
    assert "summary" in comparison.replays["Writing", "a recording"].report.compactions[0].stages
    assert any(note.startswith("Broken: ") and "KeyError('oops')" in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("logs", "policies", "error", "cause"),
    [
        (CHAT, {"low": {"compresion_threshold": 0.4}}, SettingsError, "policy 'low'.*did you mean"),
        (CHAT, ["maskng"], SettingsError, "compressor, masking"),
        (CHAT, [Masking], SettingsError, "a policy is an engine"),
        (CHAT, ["masking", "masking"], SettingsError, "two policies"),
        (CHAT, [], SettingsError, "no policy"),
        ([], ["default"], InputError, "no log"),
        ([42], ["default"], InputError, "a log is a path"),
    ],
)
def test_bad_input_gets_its_cause(logs, policies, error, cause):
    with pytest.raises(error, match=cause):
        compare_policies(logs, policies)


@pytest.mark.slow
def test_the_command_compares_a_folder_under_an_engine_from_this_folder(turngraph, tmp_path):
    (tmp_path / "local_engine.py").write_text("from turngraph import Masking\nclass Mine(Masking): pass\n")
    result = turngraph("logs", "--window", "4000", "-p", "default", "-p", "local_engine:Mine tail_share=0.2 label=mine")
    assert re.search(r"default .*%.*\n mine .*%", result.stdout)
    assert "<svg" in (tmp_path / "policies.html").read_text()


@pytest.mark.slow
def test_the_command_replays_a_saved_thread_in_its_own_window(turngraph, build, provider, home):
    provider.will(*fetches(3))
    build(window=9000).invoke(say("go"), THREAD)
    assert "window of 9,000" in turngraph("--thread", "t").stdout
    result = turngraph("logs/work.json", "--thread", "t", "--database", str(home / "threads.db"), "--json", "-o", "p")
    assert [(row["log"], row["steps"]) for row in json.loads(result.stdout)] == [("work.json", 11), ("t", 4)]


def test_the_command_explains_its_own_misuse(turngraph):
    assert "name a LOG" in turngraph().stderr
    assert "needs --thread" in turngraph("logs", "--name", "x").stderr
    for policy, cause in (("masking compressor", "at most one engine"), ("nowhere:Mine", "No module named")):
        with pytest.raises(SettingsError, match=cause):
            turngraph("logs", "-p", policy)
