"""A question on the side: one more message after the thread's own request, which the provider has cached."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime

from turngraph.core.backoff import wait_before_retry
from turngraph.core.compact import prune
from turngraph.core.decide import check_fit
from turngraph.core.effects import Steps, run_async, run_sync
from turngraph.core.model_input import NextRequest, Sender
from turngraph.core.responses import require_whole
from turngraph.core.spending import limit_reached, require_price
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import InputError, SpendLimitError
from turngraph.models.failures import classify
from turngraph.runtime.admission import refuse_oversize
from turngraph.runtime.run import side_config
from turngraph.state.messages import calls_of, encodable
from turngraph.state.staging import open_round
from turngraph.storage import asides
from turngraph.threads.find import Graph, agent_named, snapshot_of, thread_id_of, with_open_turn

_NO_TOOL_RUNS = "No tool runs for a question on the side. Answer in text, from what you can already see."
_TRIES = 2


def ask_aside(
    agent: Graph, config: RunnableConfig, question: str, *, context: Any = None, name: str | None = None
) -> AIMessage:
    """Ask the model about a thread, at the price of a cached request. The thread does not change, and no tool runs.

    It works while a turn is under way. `name` picks among the agents that are embedded in a larger graph.
    """
    return run_sync(_ask_aside(agent, config, question, context, name))


async def aask_aside(
    agent: Graph, config: RunnableConfig, question: str, *, context: Any = None, name: str | None = None
) -> AIMessage:
    """`ask_aside`, for async callers."""
    return await run_async(_ask_aside(agent, config, question, context, name))


def _ask_aside(graph: Graph, config: RunnableConfig, question: str, context: Any, name: str | None) -> Steps[AIMessage]:
    if not isinstance(question, str) or not question.strip():
        raise InputError("an aside needs a question, as text")
    refuse_oversize([question])
    agent = agent_named(graph, name)
    state = with_open_turn(graph, (yield from snapshot_of(graph, config)), agent)
    if not state.get("messages"):
        raise InputError(f"thread {thread_id_of(config)!r} has no messages to ask about")

    asked = agent.model_hooks.without_pii([HumanMessage(encodable(question), id="aside")], Runtime())
    state["messages"] = [*_without_open_round(state["messages"]), *asked]

    def work(run: Run, thread: ThreadState, sender: Sender) -> Steps[AIMessage]:
        config = run.config()
        run = replace(run, emit=lambda _: None, config=lambda: side_config(config, "aside"))
        return _answer(run, thread, sender)

    reply = yield from agent._replace(is_embedded=False).between_runs(graph, state, config, context).inside_hooks(work)
    if reply is None:
        raise InputError("a wrap_model_call hook answered in the model's place, so the aside was not asked")
    return reply


def _without_open_round(transcript: list[AnyMessage]) -> list[AnyMessage]:
    """A round that is under way is left out, since its calls have no results yet."""
    reply, waiting = open_round(transcript)
    if not waiting:
        return transcript
    return transcript[: next(at for at, message in enumerate(transcript) if message is reply)]


def _answer(run: Run, thread: ThreadState, sender: Sender) -> Steps[AIMessage]:
    """The tools stay in the request, since the cache needs them. A model that only calls one is asked again."""
    require_price(run.settings, run.provider.name)
    unlimited_turn = replace(run, settings=run.settings.model_copy(update={"max_turn_dollars": None}))
    for _ in range(_TRIES):
        if reached := limit_reached(unlimited_turn, thread):
            raise SpendLimitError(reached[1])
        reply = yield from _reply(run, _fitted(run, thread), sender)
        if reply.text.strip() or not calls_of(reply):
            break
        refusals: list[AnyMessage] = [ToolMessage(_NO_TOOL_RUNS, tool_call_id=call["id"]) for call in calls_of(reply)]
        thread = thread.with_transcript([*thread.transcript, reply, *refusals])
    return AIMessage(reply.text, usage_metadata=reply.usage_metadata, response_metadata=reply.response_metadata)


def _fitted(run: Run, thread: ThreadState) -> ThreadState:
    """If the question does not fit, this one request is compacted, with no model."""
    run = replace(run, settings=run.settings.model_copy(update={"model_summaries": False}))
    while (fit := check_fit(run, thread)).value:
        thread = prune(run, fit.thread, "full").thread
    return fit.thread


def _reply(run: Run, thread: ThreadState, sender: Sender) -> Steps[AIMessage]:
    request = NextRequest(run, thread)
    sent = request.model_input(request.view.messages, request.limits.output_cap, is_aside=True)
    waits = 0
    while True:
        try:
            reply: AIMessage = yield sender(sent)
            usage = run.provider.usage(reply).for_event(run.provider.name)
            asides.record(run.shelf, run.thread_id, run.setup.name, usage)
            require_whole(request, reply)
        except Exception as error:
            if not (yield from wait_before_retry(run, classify(error), waits)):
                raise
            waits += 1
        else:
            return reply
