import gzip
import json

import pytest
from langchain_core.load import dumps
from langchain_core.messages import convert_to_openai_messages, messages_to_dict

from tests.support.talk import history
from turngraph import InputError, Settings, replay_conversation

MESSAGES = history(30)
OPENAI = convert_to_openai_messages(MESSAGES)
SMALL = {"context_window": 5000, "max_output_tokens": 500}


def claude_code_log():
    yield {"type": "summary", "summary": "bookkeeping"}
    yield {"type": "system", "content": "a hook ran", "sessionId": "s"}
    for message in MESSAGES:
        yield {"type": "assistant", "isSidechain": True, "message": {"role": "assistant", "content": "aside"}}
        if message.type == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.text}]
        elif made := getattr(message, "tool_calls", None):
            yield {
                "type": "assistant",
                "message": {"role": "assistant", "content": [{"type": "thinking", "thinking": "x"}]},
            }
            blocks = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]} for c in made]
        else:
            blocks = [{"type": "text", "text": message.text}]
        role = "assistant" if message.type == "ai" else "user"
        yield {"type": role, "message": {"role": role, "content": blocks}}


FILES = {
    "list": json.dumps(OPENAI, indent=1).encode(),
    "request": json.dumps({"model": "messages", "messages": OPENAI, "tools": []}).encode(),
    "lines": "\r\n\r\n".join(map(json.dumps, OPENAI)).encode("utf-16"),
    "old-mac-lines": "\r".join(map(json.dumps, OPENAI)).encode(),
    "gzip": gzip.compress(json.dumps(OPENAI).encode()),
    "langchain-dicts": json.dumps(messages_to_dict(MESSAGES)).encode(),
    "langchain-dumps": dumps(MESSAGES).encode(),
    "langchain-models": json.dumps([message.model_dump() for message in MESSAGES]).encode(),
    "claude-code": "\n".join(map(json.dumps, claude_code_log())).encode(),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_every_format_gives_the_same_replay(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    replay = replay_conversation(tmp_path / name, Settings(**SMALL))
    assert replay.comparison() == replay_conversation(MESSAGES, Settings(**SMALL)).comparison()
    assert len(replay.report.steps) == 31
    assert max(step.prompt_tokens for step in replay.report.steps) < 4500 < 12_000 < replay.unmanaged_tokens[-1]
    assert "model-free" in replay.note


@pytest.mark.slow
def test_a_given_model_writes_the_summaries_and_progress_is_reported(model, provider):
    progress = []
    replay = replay_conversation(
        OPENAI, Settings(**SMALL), summary_model=model, on_step=lambda *pair: progress.append(pair)
    )
    assert len(provider.summary_requests) == len(provider.everything) > 0
    assert "model-free" not in replay.note
    assert progress[-1] == (31, 31)


def test_responses_items_are_played_and_results_without_a_call_are_reported():
    items = [
        {"role": "user", "content": "go"},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
    ]
    items += [{"type": "function_call_output", "call_id": call_id, "output": "word " * 900} for call_id in "ab"]
    replay = replay_conversation(items)
    assert 900 < replay.unmanaged_tokens[1] < 1000
    assert "1 tool results answer no recorded call" in replay.note


def test_untidy_recordings_play_to_the_end():
    made = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "recall", "arguments": "{"}}]}
    odd = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "a.b", "arguments": "{}"}}]}
    user, result = {"role": "user", "content": "x"}, {"role": "tool", "tool_call_id": "1", "content": "y"}
    assert len(replay_conversation([made, user, user, result, odd, result, user]).report.steps) == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '{"role": "user", "content": "a"}\n{"role": "user", "content": "b\n{"role": "user"}',
            "line 2: is not valid JSON",
        ),
        (
            '[\n{"role": "user", "content": "a"},\n{"role": "wizard", "content": "b"}\n]',
            'message 2: the role .* not "wizard"',
        ),
        (
            '{"x": 1,\n"messages": [\n{"role": "tool", "content": "b"}]}',
            "message 1: the tool result has no tool_call_id",
        ),
        ('{"messages": []}\n{"messages": []}', "line 2: .*second conversation"),
        ("[\n42]", "message 1: expected a message object"),
        ("[" * 100_000, "nested more than 100 deep"),
        ("", "no assistant message"),
    ],
    ids=range(7),
)
def test_a_malformed_file_gets_its_line_and_the_cause(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        replay_conversation(tmp_path / "bad.json")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(200_000_001)
    with pytest.raises(InputError, match="over the limit"):
        replay_conversation(tmp_path / "huge.json")
