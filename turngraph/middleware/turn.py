"""The hooks between steps: the start of a turn, the end of a round, and the end of the turn."""

import time
from typing import Any

from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.types import Command

from turngraph.core import meter as meters
from turngraph.core.results import budget_round, has_direct_answer, last_round, steering
from turngraph.core.step import out_of_steps
from turngraph.core.thread import Run, ThreadState
from turngraph.middleware.neighbours import Neighbours
from turngraph.middleware.tool_call import budgeted_late, unsaved_events
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.leftovers import left_by_the_last_turn
from turngraph.runtime.outputs import malformed_results
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import Opened, state_update, thread_of
from turngraph.state.messages import calls_of


def start_turn(call: Invocation, opened: Opened, neighbours: Neighbours) -> list[Command[Any]]:
    state, run, journal = opened
    thread = thread_of(state)
    left, new = left_by_the_last_turn(call, run, thread)
    update = journal.added_to({"context_meter": meters.at_turn_start(run, thread).meter})
    if not call.checkpointer:
        update["context_run"] = call.scope
    removals = [RemoveMessage(message.id or "") for message in new]
    reordered: list[Command[Any]] = [
        Command(update={"messages": messages}) for messages in (removals, [*left, *new]) if left
    ]
    return [*reordered, Command(update=update)]


def end_round(call: Invocation, opened: Opened, neighbours: Neighbours) -> dict[str, Any] | None:
    state, run, journal = opened
    thread = thread_of(state)
    if not last_round(thread.transcript):
        return None
    journal.events += unsaved_events(state)
    if has_direct_answer(run, thread):  # The host does not know that a deferred tool has `return_direct`.
        return journal.added_to({"jump_to": "end"})
    spilled = _changed_by_budgets(run, thread, neighbours)
    said = neighbours.model_hooks.without_pii(steering(run, thread, follows_round=True), call.runtime)
    messages = [*spilled, *malformed_results(thread.transcript), *said]
    # The host has a limit of its own, so ours holds only if the caller has set it.
    if "max_steps" in run.settings.model_fields_set and (stopped := out_of_steps(run, thread)):
        return journal.added_to({"messages": [*messages, stopped], "jump_to": "end"})
    return journal.added_to({"messages": messages} if messages else {}) or None


def end_turn(call: Invocation, opened: Opened, neighbours: Neighbours) -> dict[str, Any] | None:
    """Steering that no tool result followed becomes the next user message, and the same run answers it."""
    state, run, journal = opened
    thread = thread_of(state)
    refuse_if_overtaken(call, time.time(), ends_turn=True)
    journal.events += unsaved_events(state)
    if thread.meter.get("turn_steps", 0) < run.settings.max_steps and (errors := malformed_results(thread.transcript)):
        return journal.added_to({"messages": errors, "jump_to": "model"})
    has_answered = any(isinstance(last, AIMessage) and not calls_of(last) for last in thread.transcript[-1:])
    if has_answered and (said := steering(run, thread, follows_round=False)):
        update = state_update(state, meters.at_turn_start(run, thread))
        return journal.added_to({**update, "messages": said, "jump_to": "model"})
    answers = _changed_by_budgets(run, thread, neighbours, is_answer=True) if neighbours.sees_results_later else []
    return journal.added_to({"messages": answers} if answers else {}) or None


def _changed_by_budgets(
    run: Run, thread: ThreadState, neighbours: Neighbours, is_answer: bool = False
) -> list[ToolMessage]:
    stored = last_round(thread.transcript)
    results = budgeted_late(run, thread, stored, is_answer) if neighbours.sees_results_later else stored
    results = results if is_answer else budget_round(run, thread, results)
    return [new for old, new in zip(stored, results, strict=True) if new is not old and new != old]
