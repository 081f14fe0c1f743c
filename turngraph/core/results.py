"""A round of tool calls: what each call may know, its result held to budget, and the steering that follows it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import ToolException

from turngraph.compression.actions import Action, action_of, actions_of
from turngraph.compression.logs import log_error
from turngraph.compression.plan.boundaries import current_user_messages, round_start
from turngraph.compression.view.rewriting import refs_of_cuts
from turngraph.compression.view.shrinking import marked
from turngraph.core.model_input import NextRequest
from turngraph.core.recalling import search_tokens, searcher_for
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import InputError
from turngraph.state.answers import answer_of, with_answers
from turngraph.state.events import warning
from turngraph.state.messages import STEERING, as_json, payload_of, ref_of, spill_of, text_of, with_text_changed
from turngraph.storage import inbox
from turngraph.storage.search import terms_of
from turngraph.tools.budgets import Budget, result_budget, round_budget
from turngraph.tools.errors import describe_error, error_result
from turngraph.tools.scope import CallScope
from turngraph.tools.spill import Spiller, excerpts_of, storable
from turngraph.tools.text import TEXT

EXCERPT_PARTS = 4
"""The excerpts of one file take at most one part in this many of the round's budget."""
_TOPIC_MESSAGES = 6


def _budgets(run: Run, thread: ThreadState) -> tuple[Budget, Budget]:
    """The budget of one result, and that of a whole round."""
    request = NextRequest(run, thread)
    window = request.limits.window
    capacity = request.history_capacity
    return result_budget(window, capacity), round_budget(window, capacity)


def _spiller(run: Run, thread: ThreadState) -> Spiller:
    toolbox = run.setup.toolbox
    return Spiller(
        shelf=run.shelf,
        thread_id=run.thread_id,
        has_terminal=toolbox.is_ours("terminal"),
        preview_chars=run.settings.preview_chars,
        emit=run.emit,
        tool_names=toolbox.names,
        excerpts=partial(_excerpts, run, thread),
        is_checkpointed=run.is_checkpointed,
    )


def _excerpts(run: Run, thread: ThreadState, result: ToolMessage, start: int, stop: int) -> str:
    """A file is read in order to be used, so its preview also shows the parts that match what has just been said."""
    transcript = thread.transcript
    replies = [message for message in transcript[-_TOPIC_MESSAGES:] if message.type == "ai"]
    actions = next(
        (actions_of(message, run.setup.roles) for message in reversed(transcript) if message.type == "ai"), []
    )
    is_read = any(action.kind == "read" and action.call["id"] == result.tool_call_id for action in actions)
    if not is_read or result.name in run.settings.result_thresholds:
        return ""
    said = [*replies[::-1], *(transcript[index] for index in current_user_messages(transcript))]
    terms = {term for message in said for term in terms_of(text_of(message), times=4)}
    budget = _budgets(run, thread)[1].share(max(EXCERPT_PARTS, len(actions) + 1))
    return excerpts_of(payload_of(result), start, stop, terms, budget)


def call_scope(run: Run, thread: ThreadState, round_size: int) -> CallScope:
    one_result, whole_round = _budgets(run, thread)
    return CallScope(
        settings=run.settings,
        thread_id=run.thread_id,
        transcript=thread.transcript,
        record=thread.record,
        shelf=run.shelf,
        allowance=whole_round.share(max(round_size, 1)).within(one_result),
        backend=run.setup.backend,
        memory=run.memory,
        catalog=run.catalog,
        searcher=partial(searcher_for, run),
        search_tokens=search_tokens(NextRequest(run, thread).limits.window),
        user=run.user.key,
        read_thread=run.read_thread,
        emit=run.emit,
        reviewed_tools=run.setup.reviewed_tools or (),
        tool_names=run.setup.toolbox.names,
        roles=run.setup.roles,
    )


def failed_call(run: Run, call: ToolCall, error: Exception) -> ToolMessage:
    """The model is told of a tool's exception. So is the caller, unless the tool raised it as a word to the model."""
    if not isinstance(error, ToolException):
        log_error(f"the tool {call['name']} raised an exception", error, run.setup.redactor)
        said = run.setup.redactor(str(error))  # before the cut, since half a secret matches no pattern
        run.emit(warning("tool_error", f"{call['name']} raised {type(error).__name__}: {said:.2000}"))
    return error_result(call, describe_error(error))


def refusal_of_cut(run: Run, thread: ThreadState, call: ToolCall) -> ToolMessage | None:
    """A model that copies one of its earlier calls as the view shortened it would write our note into a file."""
    refs = () if call["name"] in run.setup.toolbox.names else refs_of_cuts(call["args"])
    if ref := next((ref for ref in refs if any(ref_of(message) == ref for message in thread.transcript)), None):
        run.emit(warning("shortened_argument", f"{call['name']} was not run, because it repeats a shortened argument"))
        return error_result(call, run.setup.toolbox.names.worded(TEXT["repeats_a_cut"]).format(ref=ref))
    return None


def budget_result(
    run: Run, thread: ThreadState, call: ToolCall, result: ToolMessage, is_answer: bool, answers: Sequence[Any]
) -> ToolMessage:
    """Called inside the tool call, so that an oversize result reaches neither a checkpoint nor the stream.

    `answers` are what the user said at the call's interrupts.
    """
    try:
        result = storable(result.model_copy(update={"name": result.name or call["name"]}))
    except InputError as error:
        result = error_result(call, describe_error(error))
    result = with_answers(result, answers)
    if result.status == "error" and not answer_of(result):  # An exception's text may hold a connection string or a key.
        result = result.model_copy(update={"content": with_text_changed(result.content, run.setup.redactor)})
    if result.status == "error" and call["name"] in run.catalog.functions:  # Its schema may have left the view.
        hint = TEXT["schema_hint"].format(schema=as_json(run.catalog.functions[call["name"]]))
        result = result.model_copy(update={"content": f"{payload_of(result)}\n{hint}"})
    action = action_of(call, run.setup.roles)
    if call["name"] not in run.setup.toolbox.paged:
        result = _spiller(run, thread).single(result, _threshold(run, thread, action), is_answer)
    names = run.setup.toolbox.names
    # A provider that clears old results by itself would leave our pointers to them dangling.
    can_be_reopened = names.read_result and call["name"] not in names and not run.provider.edits_context
    if can_be_reopened and not is_answer and not answer_of(result) and not spill_of(result):
        return marked(result, action)
    return result


def _threshold(run: Run, thread: ThreadState, action: Action) -> Budget:
    """The size over which a call's result is spilled."""
    budget, whole_round = _budgets(run, thread)
    if chosen := run.settings.result_thresholds.get(action.call["name"]):
        budget = whole_round.within(Budget(chosen, whole_round.tokens))
    elif action.kind == "read":  # A file that was asked for is about to be used.
        budget = whole_round
    if run.setup.toolbox.is_ours(action.call["name"]):
        budget = budget.within(Budget(run.settings.max_output_chars, budget.tokens))
    return budget.within(Budget(run.setup.max_result_chars, budget.tokens))


def budget_round(run: Run, thread: ThreadState, results: Sequence[ToolMessage]) -> list[ToolMessage]:
    if len(results) < 2 or _is_answer(run, results):  # A lone result was held to this budget inside its call.
        return list(results)
    return _spiller(run, thread).round(results, _budgets(run, thread)[1], run.setup.toolbox.paged)


def last_round(transcript: Sequence[AnyMessage]) -> list[ToolMessage]:
    """The results that end the transcript, if it ends with a round."""
    start = round_start(transcript, len(transcript) - 1) + 1
    return [message for message in transcript[start:] if isinstance(message, ToolMessage)] if transcript else []


def has_direct_answer(run: Run, thread: ThreadState) -> bool:
    """Whether the round that has just finished called only tools with `return_direct`, and none failed."""
    if not thread.meter.get("turn_steps") or not isinstance(thread.transcript[-1], ToolMessage):
        return False
    return _is_answer(run, last_round(thread.transcript))


def _is_answer(run: Run, results: Sequence[ToolMessage]) -> bool:
    tools = [run.setup.toolbox.find(result.name or "", run.catalog) for result in results]
    return all(tool and tool.return_direct for tool in tools) and all(r.status != "error" for r in results)


def has_steering(run: Run, thread: ThreadState) -> bool:
    return bool(steering(replace(run, emit=lambda _: None), thread, follows_round=False))


def steering(run: Run, thread: ThreadState, *, follows_round: bool) -> list[HumanMessage]:
    """What the user has sent since the turn began. With no round before it, it opens a new turn."""
    if run.inbox is None:
        return []
    try:
        waiting = inbox.collect(run.inbox, run.thread_id, thread.transcript)
    except Exception as error:  # noqa: BLE001 - any store; the step that has just finished must not be lost to it
        run.emit(warning("inbox", f"steering messages could not be read: {error}"))
        return []
    for message in waiting:
        run.emit({"type": "steering", "reason": "delivered", "message": run.setup.redactor(text_of(message))[:200]})
        message.additional_kwargs = {STEERING: True} if follows_round else {}
    return waiting
