"""Each agent's log replays as the conversation that it records, and the note says what was left out."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import (
    AGENTS,
    CHAT,
    CLAUDE,
    CODEX,
    END,
    FIRST,
    ITEMS,
    LOGS,
    LOOK,
    PI,
    STRAY,
    claude,
    codex,
    event,
    lines,
    pi,
    said,
)
from turngraph import InputError, replay_conversation


def sizes(replay):
    return replay.unmanaged_tokens, [step.output_tokens for step in replay.report.steps]


def left_out(replay):
    return replay.note.partition("a few hundred tokens.")[2].strip()


@pytest.fixture(scope="module")
def expected():
    return sizes(replay_conversation(CHAT))


@pytest.fixture
def play(tmp_path):
    def replay(data):
        (tmp_path / "log.jsonl").write_bytes(data if isinstance(data, bytes) else data.encode())
        return replay_conversation(tmp_path / "log.jsonl")

    return replay


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.slow
def test_a_log_replays_as_the_conversation_that_it_records(play, expected, name):
    entries, missing = LOGS[name]
    replay = play(lines(entries))
    assert sizes(replay) == expected
    assert left_out(replay) == (f"Left out: {missing}." if missing else "")


@pytest.mark.parametrize("name", AGENTS)
def test_a_logs_entries_may_be_a_list_and_unknown_ones_are_counted(expected, name):
    entries = LOGS[name][0]
    replay = replay_conversation([*entries[:3], {"type": "novelty"}, {"type": "novelty"}, *entries[3:]])
    assert sizes(replay) == expected
    assert 'entries of the unknown type "novelty" (2)' in replay.note


def test_a_file_with_nothing_to_play_says_what_it_held():
    with pytest.raises(InputError, match=r'no assistant message.*unknown type "item.completed" \(1\)'):
        replay_conversation([{"type": "item.completed"}])


def test_an_unknown_block_is_counted_in_a_message_and_kept_in_a_result():
    odd = {"type": "hologram", "data": FIRST}
    replay = replay_conversation([said("user", [odd]), CHAT[1], said("tool", [odd], tool_call_id="a"), CHAT[4]])
    assert left_out(replay) == 'Left out: content blocks of the unknown type "hologram" (1).'
    assert replay.unmanaged_tokens[1] > 120


@pytest.mark.parametrize(
    "items",
    [
        [
            {"type": "custom_tool_call", "name": "patch", "input": LOOK},
            {"type": "custom_tool_call_output", "output": END},
        ],
        [{"type": "local_shell_call", "action": {"command": [LOOK]}}, {"type": "function_call_output", "output": END}],
        [
            {"type": "shell_call", "action": {"commands": [LOOK]}},
            {"type": "shell_call_output", "output": [{"stdout": END}]},
        ],
        [
            {"type": "tool_search_call", "arguments": {"q": LOOK}},
            {"type": "tool_search_output", "tools": [{"name": END}]},
        ],
        [{"type": "mcp_call", "name": "get", "arguments": json.dumps({"q": LOOK}), "output": END}],
        [{"type": "file_search_call", "queries": [LOOK], "results": [{"text": END}]}],
        [{"type": "image_generation_call", "revised_prompt": LOOK, "result": "A" * 90_000}],
    ],
    ids=lambda items: items[0]["type"],
)
def test_every_kind_of_responses_call_is_played_with_its_result(items):
    replay = replay_conversation([ITEMS[0], *(one | {"call_id": "c"} for one in items), ITEMS[-1]])
    [before, after], [called, _] = sizes(replay)
    assert (called > 40, 1280 < after - before - called < 2000, left_out(replay)) == (True, True, "")


@pytest.mark.parametrize(("count", "steps"), [(0, 3), (1.0, 2), ("1", 2), (None, 3)])
def test_a_codex_rollback_is_applied_or_reported(count, steps):
    replay = replay_conversation([*codex(*ITEMS), event(type="thread_rolled_back", num_turns=count)])
    assert len(replay.report.steps) == steps
    assert ("rollbacks that give no number" in replay.note) == (count is None)


def test_codexs_instructions_are_the_system_prompt(expected):
    header = {"type": "session_meta", "payload": {"base_instructions": {"text": STRAY}}}
    assert replay_conversation([header, *codex(*ITEMS)]).unmanaged_tokens[0] > expected[0][0] + 2000


def test_what_a_pi_user_ran_is_played_unless_it_was_kept_from_the_model(expected):
    def after_running(**fields):
        ran = pi("ran", "again", "bashExecution", None, command="ls", output=STRAY, **fields)
        return replay_conversation([*PI[:-1], ran, PI[-1] | {"parentId": "ran"}]).unmanaged_tokens[-1]

    assert after_running(excludeFromContext=True) == expected[0][-1] < after_running() - 2000


@pytest.mark.slow
def test_a_last_line_that_is_still_being_written_is_left_out_wherever_it_stops(play):
    whole = lines(CHAT[-2:]).encode()
    last = '{"a": [true, false, null, -1.5e+3], "é😀": "\\u00e9\\n"}'.encode()
    for length in range(1, len(last)):
        assert "The last line is unfinished" in play(whole + last[:length]).note


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (lines(CHAT) + '{"role" "user"}\n', 8),
        (lines(CHAT) + '{"role": "us\n' + lines(CHAT), 8),
        (json.dumps(CHAT)[:-9], 1),
    ],
    ids=["malformed", "in-the-middle", "a-cut-list"],
)
def test_any_other_broken_line_is_an_error(play, text, line):
    with pytest.raises(InputError, match=f"line {line}: is not valid JSON"):
        play(text)


def test_an_error_inside_a_log_names_its_line(play):
    with pytest.raises(InputError, match="line 2: a tool call has no name"):
        play(lines([CODEX[0], *codex({"type": "function_call"})]))


@pytest.mark.slow
def test_a_long_abandoned_branch_and_a_reply_in_many_pieces_are_read():
    abandoned = [claude(f"x{n}", f"x{n - 1}" if n else "ask", "user", "x") for n in range(20_000)]
    pieces = [claude(f"p{n}", "lost" if n else "ask", "assistant", "word", "m") for n in range(20_000)]
    assert len(replay_conversation([CLAUDE[0], *abandoned, *pieces]).report.steps) == 1


def fields_of(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from fields_of(value[key])


@settings(max_examples=150)
@given(st.sampled_from(list(LOGS)), st.integers(0), st.sampled_from([None, 7, "", [], [[]], {}, {"type": []}, [{}]]))
@pytest.mark.slow
def test_a_field_of_the_wrong_type_is_played_or_refused_and_never_a_crash(name, number, wrong):
    entries = copy.deepcopy(LOGS[name][0])
    fields = list(fields_of(entries))
    holder, key = fields[number % len(fields)]
    holder[key] = wrong
    with suppress(InputError):
        replay_conversation(entries)
