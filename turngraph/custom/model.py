"""`ContextModel`: the model of a hand-written graph, which takes the state and returns an update."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Required, Unpack

from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, SystemMessage
from langchain_core.runnables import Runnable
from langgraph.channels.last_value import LastValue
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.config import get_config
from langgraph.graph.message import add_messages
from langgraph.runtime import get_runtime
from langgraph.types import Overwrite
from typing_extensions import TypedDict

from turngraph.core import meter as meters
from turngraph.core.effects import Steps, run_async, run_sync
from turngraph.core.results import steering
from turngraph.core.step import out_of_steps, take_step
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.custom.tool_node import ContextToolNode, as_read
from turngraph.errors import SettingsError
from turngraph.runtime.channels import APPENDED, EVENTS, NEWEST
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.leftovers import left_by_the_last_turn
from turngraph.runtime.models import ModelLike, direct_sender
from turngraph.runtime.options import DEFAULT_NAME, ContextOptions, refuse_unknown, setup_from
from turngraph.runtime.outputs import malformed_results
from turngraph.runtime.private import channel_of
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import open_run, state_update, thread_of
from turngraph.state.events import Event
from turngraph.state.messages import calls_of, opens_turn, with_ids
from turngraph.state.records import Compaction, LoggedRequest, Meter, Prompt
from turngraph.tools.schemas import Schema, ToolLike


class _MessagesUnlessDeclared(LastValue[Any]):
    """LangGraph lets a `LastValue` give way to the graph's own `messages`. Where there is none, this adds to them."""

    def update(self, values: Sequence[Any]) -> bool:
        for value in values:
            self.value = add_messages(self.value if self.is_available() else [], value)
        return bool(values)


class ContextModelState(TypedDict, total=False):
    """Annotate the model's node with this. It adds turngraph's keys to the graph, and keeps them out of its output.

    For the node and its router to see keys of your own, annotate it with `class Seen(YourState, ContextModelState)`.
    """

    messages: Required[Annotated[list[AnyMessage], _MessagesUnlessDeclared]]
    cached_prompt: Annotated[Prompt, NEWEST]
    compaction: Annotated[Compaction, NEWEST]
    context_events: Annotated[list[Event], EVENTS]
    context_requests: Annotated[list[LoggedRequest], APPENDED]
    context_meter: Meter
    context_run: Annotated[Any, UntrackedValue]
    """Set from the first step of a run until its end. With no checkpointer, it holds the shelf."""


class ContextModel:
    """Keeps every request of a hand-written graph cached and inside the window. A graph takes one.

    See `ContextOptions` for the other arguments.
    """

    def __init__(
        self,
        model: ModelLike,
        tools: Sequence[ToolLike | Schema] | None = None,
        *,
        system_prompt: str | SystemMessage | None = None,
        **options: Unpack[ContextOptions],
    ) -> None:
        refuse_unknown(options, ContextOptions)
        self.setup = setup_from(options, DEFAULT_NAME, model, tools or ())
        self.setup.is_middleware = True
        self.setup.system_blocks = (
            system_prompt.content if isinstance(system_prompt, SystemMessage) else system_prompt or ""
        )

    def tool_node(self) -> Runnable[Any, Any]:
        """Takes the place of `ToolNode`. It also runs `recall` and `read_result`, so add it even with no tools."""
        return ContextToolNode(self.setup).runnable()

    def invoke(self, state: Any) -> dict[str, Any]:
        """Take one step. Return the update from the node: it holds the reply and turngraph's keys."""
        return run_sync(self._step(state))

    async def ainvoke(self, state: Any) -> dict[str, Any]:
        """`invoke`, for an async node."""
        return await run_async(self._step(state))

    def _step(self, given: Any) -> Steps[dict[str, Any]]:
        stored = as_read(given)
        started = time.time()
        call = _invocation(self, stored)
        opening = next((message.id for message in reversed(stored["messages"]) if opens_turn(message)), None) or ""
        meter = stored.get("context_meter") or {}
        # A user's message that another node adds during the run does not start the turn's budgets again.
        starts_turn = not stored.get("context_run") and meter.get("opened_by") != opening
        state, run, journal = open_run(call, stored, starts_turn=starts_turn)
        thread = thread_of(state)
        added: list[AnyMessage] = []
        if starts_turn:
            thread, added = _with_leftovers(call, run, meters.at_turn_start(run, thread))
        answered = yield from journal.keeping_failures(lambda: _until_reply(run, thread, call))
        refuse_if_overtaken(call, started, ends_turn=not calls_of(answered.value[-1]))
        update = state_update(state, answered.thread.noting(opened_by=opening))
        running = True if call.checkpointer else call.scope
        messages: Any = [*added, *answered.value]
        if added and not _takes_removals(call):
            messages = Overwrite([*thread.transcript, *answered.value])
        return journal.added_to({**update, "messages": messages, "context_run": running})


def _invocation(model: ContextModel, stored: Mapping[str, Any]) -> Invocation:
    try:
        config = get_config()
    except RuntimeError:
        raise SettingsError("ContextModel works only inside a node of a LangGraph graph") from None
    scope = stored.get("context_run")
    return Invocation(model.setup, config, get_runtime(), scope if isinstance(scope, RunScope) else RunScope())


def _with_leftovers(call: Invocation, run: Run, thread: ThreadState) -> tuple[ThreadState, list[AnyMessage]]:
    """The thread with what the last turn left behind, and the write that puts that before the new messages."""
    left, new = left_by_the_last_turn(call, run, thread)
    if not left:
        return thread, []
    moved = [message.model_copy(update={"id": f"{message.id}-moved"}) for message in new]
    removals: list[Any] = [RemoveMessage(message.id or "") for message in new]
    kept = thread.transcript[: len(thread.transcript) - len(new)]
    return thread.with_transcript(with_ids([*kept, *left, *moved])), [*removals, *left, *moved]


def _takes_removals(call: Invocation) -> bool:
    """`add_messages` does. A reducer such as `operator.add` would keep a `RemoveMessage` as one more message."""
    trial = channel_of(call.config, "messages").from_checkpoint([AIMessage("", id="trial")])
    trial.update([[RemoveMessage("trial")]])
    return not trial.get()


def _until_reply(run: Run, thread: ThreadState, call: Invocation) -> Steps[Outcome[list[AnyMessage]]]:
    """The graph's router sees only the last message. So steering and a cut-off call are answered here."""
    messages: list[AnyMessage] = []
    while True:
        if stopped := out_of_steps(run, thread):
            return Outcome(thread, [*messages, stopped])
        outcome = yield from take_step(run, thread, direct_sender(call.config))
        thread = outcome.thread
        reply: AIMessage = outcome.value
        following: Sequence[AnyMessage] = []
        if reply.invalid_tool_calls and not reply.tool_calls:
            following = malformed_results([reply])
        elif not reply.tool_calls and (following := steering(run, thread, follows_round=False)):
            thread = meters.at_turn_start(run, thread)
        messages += [reply, *following]
        if not following:
            return Outcome(thread, messages)
        thread = thread.with_transcript([*thread.transcript, reply, *following])
