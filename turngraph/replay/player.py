"""Playing a recording through the real graph, with its own replies in place of a model."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from turngraph.compression.engine import ContextEngine
from turngraph.errors import InputError
from turngraph.graph.create import AgentOptions, create_context_agent
from turngraph.models.prices import PriceList
from turngraph.models.scripted import ScriptedModel
from turngraph.models.tokens import count_message, count_text
from turngraph.models.usage import Usage
from turngraph.prompt.builder import PromptBuilder
from turngraph.replay.logs import Holder, Source, holds_threads, log_of
from turngraph.replay.policy import Policy
from turngraph.replay.result import Replay
from turngraph.replay.scoring import KINDS, Forgotten, Loss
from turngraph.replay.script import Log, Script
from turngraph.report.data import context_report, cost_of
from turngraph.report.records import ReportData
from turngraph.report.spending import total
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.settings import Settings
from turngraph.state.messages import as_json
from turngraph.state.prices import Price
from turngraph.state.tool_names import ToolNames
from turngraph.storage.database import MEMORY
from turngraph.threads.manage import steer
from turngraph.tools.scope import PAGES_ITSELF

METHOD = (
    "The cache is simulated and never expires. Costs are in weighted tokens, where an uncached prompt token weighs 1."
)
_OWN_PROMPT = "Only the turngraph column includes its own prompt and tool schemas, a few hundred tokens."
_MODEL = "replay"
_ANY_ARGUMENTS = {"type": "object", "properties": {}}

OnStep = Callable[[int, int], None]


def replay_conversation(
    source: Source | Holder,
    settings: Settings | None = None,
    *,
    engine: ContextEngine | str | None = None,
    config: RunnableConfig | None = None,
    name: str | None = None,
    summary_model: BaseChatModel | str | None = None,
    on_step: OnStep | None = None,
) -> Replay:
    """What a log would cost and forget under `settings` and `engine`. `on_step` gets (done, total).

    `source` is a file, a list of messages, or a graph or a checkpointer with the `config` of one of its threads.
    A thread is played under its agent's own settings and engine, with those given here in their place. `name` picks
    an embedded agent.
    """
    if config is not None and not holds_threads(source):
        raise InputError("config= names a thread, so the source should be the agent that ran it, or its checkpointer")
    given: Any = source if config is None else (source, config, name)
    log = log_of(given)
    return play(log, Policy.for_log(log, settings, summary_model).changed({"engine": engine}), on_step)


def play(log: Log, policy: Policy, on_step: OnStep | None, keeps_requests: bool = True) -> Replay:
    script = log.script
    actor = _Actor(log)
    options = _options(log, policy)
    failures = []
    config: RunnableConfig = {"configurable": {"thread_id": log.title}}
    with SqliteCheckpointer(MEMORY) as saver:
        options["checkpointer"] = saver
        agent = create_context_agent(ScriptedModel(script=actor.reply_to, model=_MODEL), _tools(script), **options)
        actor.steer = lambda text: steer(agent, config, text)
        for request in (message for message in script.messages if isinstance(message, HumanMessage)):
            for event in agent.stream({"messages": [request.model_copy()]}, config, stream_mode="custom"):
                if on_step and event["type"] == "step":
                    on_step(len(actor.losses), len(actor.replies))
                elif event.get("reason") == "summary_failed":
                    failures.append(event["message"])
        prices = _prices(log, policy.settings)
        report = context_report(agent, config, prices=prices, requests=keeps_requests)
    caveats = [_about_summaries(policy)]
    if failures:
        caveats.append(f"In this replay {failures[0]}; later figures follow from that.")
    notes = [*caveats, METHOD]
    if report.dollars is not None and prices:
        notes.append(f"Dollars are at the prices of {log.model}.")
    if log.setup is None:
        notes.append(_OWN_PROMPT)
    unmanaged = unmanaged_run(script, report, policy.settings.changed({"prices": policy.settings.prices | prices}))
    return Replay(
        report,
        unmanaged_tokens=unmanaged.tokens,
        unmanaged_cost=unmanaged.cost,
        unmanaged_dollars=unmanaged.dollars,
        note=" ".join([*notes, *script.notes]),
        caveats=caveats,
        step_losses=actor.losses,
        forgotten=[Forgotten(step, kind, text) for (kind, text), step in actor.first_missed.items()],
        last_sent=actor.last_sent_before_a_miss,
        log=log,
    )


def _about_summaries(policy: Policy) -> str:
    if not policy.has_summaries:
        return "Summaries are model-free, since no model was given: a real one would add its own cost and keep more."
    if policy.engine.writes_summaries:
        return "Summaries are written by the engine."
    return "Summaries come from the model given."


def _prices(log: Log, settings: Settings) -> dict[str, Price]:
    """A thread is priced as the model that ran it, unless the settings give the replay a price of its own."""
    if _MODEL in settings.prices or not log.model or not PriceList(settings.prices).source(log.model):
        return {}
    return {_MODEL: settings.prices.get(log.model, log.model)}


class _Actor:
    """Stands in for the model: it scores each request, and answers with the next recorded reply."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.replies = log.script.replies
        self.losses: list[Loss] = []
        self.first_missed: dict[tuple[str, str], int] = {}
        self.last_sent_before_a_miss: dict[str, int] = {}
        self.steer: Callable[[str], None] = lambda _: None
        self._last_sent: dict[str, int] = {}

    def reply_to(self, request: list[AnyMessage]) -> AIMessage:
        index = len(self.losses)
        needs = self.log.needs[index]
        found = self.log.finder.in_messages(request)
        missing = needs.missing_from(found)
        self.losses.append(needs.loss(missing))
        self._last_sent.update(dict.fromkeys(found, index + 1))
        for kind in KINDS:
            for text in getattr(missing, kind):
                if (kind, text) not in self.first_missed:
                    self.first_missed[kind, text] = index + 1
                    self.last_sent_before_a_miss.setdefault(text, self._last_sent.get(text, 0))
        for text in self.log.script.steering.get(index, ()):
            self.steer(text)
        return self.replies[index]


class _RecordedTool(BaseTool):
    results: Any

    def run(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> Any:
        return self.results[tool_call_id].model_copy()

    def _run(self) -> None:
        raise NotImplementedError("a recorded tool answers by the id of the call, in `run`")


def _tools(script: Script) -> list[BaseTool]:
    return [
        _RecordedTool(
            name=name,
            description=script.functions.get(name, {}).get("description") or name,
            args_schema=script.functions.get(name, {}).get("parameters") or _ANY_ARGUMENTS,
            metadata={PAGES_ITSELF: True} if name in script.paged else None,
            results=script.results,
        )
        for name in script.tool_names
    ]


def _options(log: Log, policy: Policy) -> AgentOptions:
    """Nothing is read from this machine's folders, so a replay is the same everywhere."""
    changes = {"context_window": policy.window, "max_steps": len(log.needs), "model_summaries": policy.has_summaries}
    settings = policy.settings.changed({**changes, "cwd": None, "load_soul": False})
    options = AgentOptions(
        system_prompt=log.script.system, summary_model=policy.summary_model, settings=settings, engine=policy.engine
    )
    if log.setup is None:
        return options
    # A thread's prompt already has our own parts, and the facts about its machine and its channel.
    settings = settings.changed({"environment_hints": False, "platform": None, "thread_id_in_prompt": False})
    tools = [*log.script.tool_names, *filter(None, ToolNames())]
    ours = PromptBuilder(settings, _MODEL, policy.window, tools, identity="").build()["text"].split("\n\n")
    system = "\n\n".join(paragraph for paragraph in log.script.system.split("\n\n") if paragraph not in ours)
    setup = log.setup
    return options | AgentOptions(
        system_prompt=system, identity="", settings=settings, digests=setup.digests, redactor=setup.redactor
    )


class Unmanaged(NamedTuple):
    """A run with no context management, as if the window had no end and the cache never expired."""

    tokens: list[int]
    cost: float
    dollars: float | None


def unmanaged_run(script: Script, report: ReportData, settings: Settings) -> Unmanaged:
    """Each step has the model and the reply that it has in `report`."""
    prompts = list(_unmanaged_prompts(script))
    steps = list(zip(prompts, [0, *prompts], report.steps, strict=False))
    cost = sum(cost_of(prompt, cached, step.output_tokens, settings) for prompt, cached, step in steps)
    prices = PriceList(settings.prices)
    dollars = total(
        prices.dollars(step.model, Usage(calls=1, prompt=prompt, cached=cached, output=step.output_tokens))
        for prompt, cached, step in steps
    )
    return Unmanaged(prompts, cost, dollars)


def _unmanaged_prompts(script: Script) -> Iterator[int]:
    tokens = count_text(script.system) + (count_text(as_json([*script.functions.values()])) if script.functions else 0)
    for message in script.history():
        if isinstance(message, AIMessage):
            yield tokens
        tokens += count_message(message)
