"""The report as typed data, read from a thread's state."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from rich.console import RenderableType

from turngraph.compression.text import one_line
from turngraph.compression.view.handoff import OPENING, handoff_text
from turngraph.compression.view.view import opening_system, still_applies, view_of
from turngraph.core.summary_job import key_prefix
from turngraph.core.thread import Setup
from turngraph.errors import StorageError, TurngraphError
from turngraph.models.tokens import Scale, count_message, count_messages, count_text
from turngraph.prompt.builder import CALLER
from turngraph.report.page import html_of
from turngraph.report.reader import SubagentReader
from turngraph.report.records import NOT_READ, CompactionReport, Part, Removed, ReportData, Sent, Step, Text
from turngraph.report.spending import Pricer, Spending, SubagentCall, summed
from turngraph.report.table import ShownAsText, tables_of
from turngraph.report.wording import notice_text
from turngraph.runtime.run import thread_of
from turngraph.runtime.shelves import shelf_for
from turngraph.settings import Settings
from turngraph.state.events import CompactionEvent, ModelUsage, StepEvent, SubagentEvent, SummaryUsage, warning
from turngraph.state.messages import full_text, text_in
from turngraph.state.prices import Price
from turngraph.state.records import Compaction, Meter
from turngraph.storage import asides, summaries
from turngraph.threads.find import Agent, AnyGraph, read_agent, thread_id_of
from turngraph.threads.requests import Request, requests_in_state

WRITE_PRICES = {"5m": 1.25, "1h": 2.0}
_PREVIEW_CHARS = 140
_NOT_NOTICES = ("step", "compaction", "subagent")


class ContextReport(ReportData, ShownAsText):
    """A thread's figures, which show themselves as tables in a terminal and as the viewer in a notebook."""

    def to_html(self, text: Text = "redacted") -> str:
        """One page that loads nothing. It holds the requests' text with secrets redacted, `"exact"`, or `"none"`."""
        return html_of(self, text=text)

    def _repr_html_(self) -> str:
        return html_of(self, whole_page=False)

    def __rich__(self) -> RenderableType:
        return tables_of(self)


def context_report(
    graph: AnyGraph,
    config: RunnableConfig,
    name: str | None = None,
    *,
    prices: Mapping[str, Price] | None = None,
    requests: bool = True,
) -> ContextReport:
    """Where a thread's tokens are, and what they cost. `name` picks among the agents embedded in `graph`.

    `prices` are added to those in the agent's settings. With `requests=False`, past requests are not read, which is
    quicker, and the page shows each step's figures alone.
    """
    agent, state = read_agent(graph, config, name)
    settings = agent.setup.settings
    events = state.get("context_events", [])
    if prices is not None:
        settings = settings.changed({"prices": settings.prices | settings.changed({"prices": prices}).prices})
    transcript = state.get("messages", [])
    record = state.get("compaction") or Compaction()
    record = record if still_applies(record, transcript) else {}
    meter: Meter = state.get("context_meter") or Meter()
    try:
        waiting = _waiting_summaries(graph, config, agent, state)
    except StorageError as error:
        message = f"background summaries that wait to be used are not counted, because {error}"
        waiting = []
        events = [*events, {**warning("report", message), "step": meter.get("steps", 0) + 1}]

    price = Pricer(settings, transcript, meter)
    by_id = {message.id: message for message in transcript}
    called: list[StepEvent] = [event for event in events if event["type"] == "step"]
    compacted: list[CompactionEvent] = [event for event in events if event["type"] == "compaction"]
    for_steps = [price("steps", event) for event in called]
    for_compactions = [price("summaries", e["summary"]) if e["summary"] else None for e in compacted]
    own = [
        *for_steps,
        *filter(None, for_compactions),
        *(price("unused summaries", e["summary"]) for e in events if e["type"] == "summary" and e["summary"]),
        *(price("steps", e["usage"]) for e in events if e["type"] == "warning" and "usage" in e),  # Discarded replies.
        *(price("waiting summaries", usage) for usage in waiting),
        *(price("asides", usage) for usage in _asides(graph, config, agent)),
    ]
    delegated: list[SubagentEvent] = [event for event in events if event["type"] == "subagent"]
    subagents = [_subagent_call(event, price) for event in delegated]
    reader = SubagentReader(graph, transcript)
    subagent_requests = [reader.requests_of(event) if requests else [] for event in delegated]
    parts = list(_parts(state, transcript, record, meter))
    notices = [(e.get("step", 1) - 1, notice_text(e)) for e in events if e["type"] not in _NOT_NOTICES]
    past, why_missing = _past_requests(graph, config, agent, state) if requests and called else ([], NOT_READ)
    handoff = handoff_text(record["handoff"]) if "handoff" in record else ""
    return ContextReport(
        thread_id=thread_id_of(config),
        window=called[-1]["window"] if called else meter.get("window") or settings.context_window or 0,
        threshold=called[-1]["threshold"] if called else 0,
        tokens=Scale.of(meter).to_provider_tokens(sum(part.tokens for part in parts)),
        parts=parts,
        steps=[_step(event, spent, settings) for event, spent in zip(called, for_steps, strict=True)],
        compactions=[
            _compaction(event, spent, by_id, agent.setup)
            for event, spent in zip(compacted, for_compactions, strict=True)
        ],
        notices=[text for _, text in notices],
        spills=sum(event["type"] == "spill" for event in events),
        cost=sum(_relative_cost(row, settings) for row in own),
        cost_without_cache=sum(cost_of(row.prompt_tokens, 0, row.output_tokens, settings) for row in own),
        spending=summed(row for row in [*own, *(row for call in subagents for row in call.spending)] if row.calls),
        subagents=subagents,
        what_was_sent=Sent(past, why_missing, handoff, agent.setup.redactor, notices, subagent_requests),
    )


async def acontext_report(
    graph: AnyGraph, config: RunnableConfig, name: str | None = None, **options: Any
) -> ContextReport:
    """`context_report`, with the same options, for async callers."""
    return await asyncio.to_thread(context_report, graph, config, name, **options)


def cost_of(prompt: int, cached: int, output: int, settings: Settings, written: int = 0) -> float:
    write_price = settings.cache_write_price or WRITE_PRICES[settings.cache_ttl]
    fresh = prompt - cached - written
    return fresh + cached * settings.cached_price + written * write_price + output * settings.output_price


def _relative_cost(spent: Spending, settings: Settings) -> float:
    return cost_of(spent.prompt_tokens, spent.cached_tokens, spent.output_tokens, settings, spent.written_tokens)


def _waiting_summaries(
    graph: AnyGraph, config: RunnableConfig, agent: Agent, state: Mapping[str, Any]
) -> list[SummaryUsage]:
    """Background summaries that are paid for, and that no event has reported yet. A server's shelf is out of reach.

    An embedded agent shares the shelf with the graph's other agents. Any other agent shares it only with its own
    sub-agents, whose costs are its own.
    """
    if not isinstance(graph, Pregel):
        return []
    finished = summaries.finished(shelf_for(agent.setup, graph.checkpointer, graph.store), thread_id_of(config))
    if finished and agent.is_embedded:
        prefix = key_prefix(agent.unsaved_run(config), thread_of(state))
        finished = {key: one for key, one in finished.items() if key.startswith(prefix)}
    return [written["usage"] for written in finished.values() if written["usage"]]


def _asides(graph: AnyGraph, config: RunnableConfig, agent: Agent) -> list[ModelUsage]:
    if not isinstance(graph, Pregel):
        return []
    return asides.usage_of(shelf_for(agent.setup, graph.checkpointer, None), thread_id_of(config), agent.setup.name)


def _past_requests(
    graph: AnyGraph, config: RunnableConfig, agent: Agent, state: Mapping[str, Any]
) -> tuple[list[Request], str]:
    """The figures do not depend on the requests, so a log that cannot be read costs only the page's text."""
    try:
        return list(requests_in_state(graph, config, agent, state)), ""
    except (TurngraphError, ValueError, LookupError) as error:
        return [], f"The requests could not be read: {error}."


def _parts(
    state: Mapping[str, Any], transcript: Sequence[AnyMessage], record: Compaction, meter: Meter
) -> Iterator[Part]:
    for block in (state.get("cached_prompt") or {}).get("blocks", ()):
        if block["name"] == CALLER and state.get("context_frame"):
            continue
        yield Part(f"prompt, {block['tier']}", block["name"], block["tokens"])
    if host_prompt := (state.get("context_frame") or {}).get("system"):
        yield Part("prompt, context", CALLER, count_text(text_in(host_prompt)))
    if system := opening_system(transcript):
        yield Part("prompt, context", "system messages", count_messages(system))
    if "last_request" in meter:
        yield Part("tools", "tool schemas", meter["last_request"]["tool_tokens"])
    handoff = count_text(handoff_text(record["handoff"])) if "handoff" in record else 0
    if handoff:
        sections = {name: count_text(text) for name, text in record["handoff"].items() if text and name != OPENING}
        yield from (Part("handoff", name, tokens) for name, tokens in sections.items())
        yield Part("handoff", "markers", max(handoff - sum(sections.values()), 0))
    view = view_of(transcript, record) if transcript else []
    for kind, label in (("human", "user messages"), ("ai", "assistant messages"), ("tool", "tool results")):
        tokens = count_messages(message for message in view if message.type == kind)
        if kind == "human":
            tokens -= handoff
        yield Part("history", label, max(tokens, 0))


def _step(event: StepEvent, spent: Spending, settings: Settings) -> Step:
    return Step(
        number=event.get("step", 1),
        prompt_tokens=spent.prompt_tokens,
        cached_tokens=spent.cached_tokens,
        output_tokens=spent.output_tokens,
        cost=_relative_cost(spent, settings),
        miss=event["miss"] or (None if spent.cached_tokens else "the provider reported no cached tokens"),
        written_tokens=spent.written_tokens,
        model=spent.model,
        dollars=spent.dollars,
    )


def _subagent_call(event: SubagentEvent, price: Pricer) -> SubagentCall:
    spending = [price("sub-agent", usage, event["name"]) for usage in event["usage"]]
    return SubagentCall(event.get("step", 1) - 1, event["name"], event["tool"], event["call_id"], spending)


def _compaction(
    event: CompactionEvent, spent: Spending | None, by_id: Mapping[str | None, AnyMessage], setup: Setup
) -> CompactionReport:
    def described(message: AnyMessage) -> Removed:
        preview = one_line(setup.redactor(full_text(message)[: _PREVIEW_CHARS * 8]), _PREVIEW_CHARS)
        return Removed(message.name or message.type, count_message(message), preview, message.id or "")

    return CompactionReport(
        after_step=event.get("step", 1) - 1,
        trigger=event["trigger"],
        stages=event["stages"],
        tokens_before=event["tokens_before"],
        tokens_after=event["tokens_after"],
        removed=[described(by_id[key]) for key in event["removed"] if key in by_id],
        shortened=[described(by_id[key]) for key in event["shortened"] if key in by_id],
        cost=_relative_cost(spent, setup.settings) if spent else 0,
        note=event["note"],
        summary_model=spent.model if spent else "",
        dollars=spent.dollars if spent else 0,
    )
