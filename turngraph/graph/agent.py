"""The compiled graph, with what must happen around every run of it."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, nullcontext, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot
from pydantic import TypeAdapter
from typing_extensions import is_typeddict

from turngraph.core.effects import Effect, Steps, run_async, run_sync, steps_of
from turngraph.core.thread import Setup
from turngraph.errors import InputError, StorageError
from turngraph.graph.schemas import fields_of
from turngraph.runtime.admission import refuse_oversize
from turngraph.runtime.channels import RunContext, RunOverrides
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.model_hooks import ModelHooks
from turngraph.runtime.owners import acting_user, with_known_owner
from turngraph.runtime.private import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    SCOPE_KEY,
    config_inside,
    ensure_config,
    is_nested,
    runtime_for,
    waiting_nodes,
)
from turngraph.runtime.savers import thread_lock
from turngraph.runtime.shelves import shelf_for
from turngraph.runtime.stored import upgraded, with_logged_prompts
from turngraph.settings import SPEND_LIMITS
from turngraph.state.messages import with_valid_unicode
from turngraph.state.records import STATE_VERSION, Meter
from turngraph.state.staging import unstaged
from turngraph.storage import inbox

RECURSION_LIMIT = 2**31 - 1
"""Far out of reach: `max_steps` is what ends a runaway turn, and it does so with a message."""
_LANGCHAIN_RECURSION_LIMIT = 25


class ContextAgent(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled LangGraph graph. Each run holds its thread, and writes every step durably before the next."""

    def __init__(self, *, setup: Setup, model_hooks: ModelHooks, **fields: Any) -> None:
        super().__init__(**fields)
        self.setup = setup
        self.model_hooks = model_hooks

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """With the settings that a run may change beside the caller's, so that Studio offers both."""
        settings = self.setup.settings
        ours = TypeAdapter(RunContext).json_schema()
        given = {} if self.context_schema is RunContext else super().get_context_jsonschema() or {}
        offered = {name: ours["properties"][name] for name in (*settings.run_overrides, "memory_namespace")}
        for name in offered.keys() & RunOverrides.__annotations__.keys():
            offered[name] = {**offered[name], "default": getattr(settings, name)}
        return {**ours, **given, "properties": {**offered, **given.get("properties", {})}}

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """With the system prompt, which the streams leave out."""
        return self._with_prompts(super().get_state(config, subgraphs=subgraphs), config)

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        snapshot = await super().aget_state(config, subgraphs=subgraphs)
        whole: StateSnapshot = await run_async(steps_of(lambda: self._with_prompts(snapshot, config)))
        return whole

    def _with_prompts(self, snapshot: StateSnapshot, config: RunnableConfig) -> StateSnapshot:
        configurable = config["configurable"]
        saver = configurable.get(CONFIG_KEY_CHECKPOINTER, self.checkpointer)
        shelf = shelf_for(self.setup, saver, None, str(configurable["thread_id"]))
        return snapshot._replace(values=with_logged_prompts(snapshot.values, shelf))

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        run = _Run(self, config, options)
        with run.lock:
            yield from super().stream(run_sync(run.completed(input)), run.passed, **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        run = _Run(self, config, options)
        async with run.lock:
            chunks: Any = super().astream(await run_async(run.completed(input)), run.passed, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk


class _Run:
    def __init__(self, agent: ContextAgent, given: RunnableConfig | None, options: dict[str, Any]) -> None:
        self.agent = agent
        self.config = ensure_config(agent.config, given)
        configurable = self.config["configurable"]
        saver = configurable.get(CONFIG_KEY_CHECKPOINTER, agent.checkpointer)
        has_saver = isinstance(saver, BaseCheckpointSaver)
        if has_saver and configurable.get("thread_id") is None:
            raise InputError('this agent has a checkpointer, so pass {"configurable": {"thread_id": ...}}')
        if has_saver and options.get("durability") is None and CONFIG_KEY_DURABILITY not in configurable:
            options["durability"] = "sync"  # after a hard kill, no other mode keeps every finished step
        self.saver = saver if has_saver and not is_nested(self.config) else None
        """Set only when this run is the one that writes the thread."""
        lock = thread_lock(self.saver, str(configurable["thread_id"])) if self.saver else None
        self.lock: Any = lock or nullcontext()

        outer: RunScope = configurable.get(SCOPE_KEY) or RunScope()
        is_embedded = outer.parent is not None and outer.parent.setup is agent.setup
        scope = replace(
            outer if is_embedded else RunScope(),
            context=take_our_context(agent.context_schema, options),
            holds_the_thread=bool(lock and (lock.between_processes or isinstance(saver, InMemorySaver))),
        )
        runtime = runtime_for(agent, self.config, options.get("context"))
        self.call = Invocation(agent.setup, config_inside(agent, self.config, runtime), runtime, scope)
        self.passed: RunnableConfig = {**(given or {})}
        self.passed["configurable"] = {**self.passed.get("configurable", {}), SCOPE_KEY: scope}
        if is_nested(self.config) or self.config["recursion_limit"] == _LANGCHAIN_RECURSION_LIMIT:
            self.passed["recursion_limit"] = RECURSION_LIMIT

    def completed(self, input: Any) -> Steps[Any]:
        """The input, checked before LangGraph stores it, and preceded by what the last turn left behind."""
        given = (input.get("messages") or []) if isinstance(input, Mapping) else []
        given = given if isinstance(given, list) else [given]
        refuse_oversize(given)
        earlier: list[Any] = []
        if self.saver:
            saved = yield Effect.of(self.saver, "get_tuple", self.config)
            if saved:
                yield from self._refuse_another_user(saved)
            if not isinstance(input, Mapping):
                self._refuse_foreign_turn(saved)
                return input
            earlier = [*(yield from self._stopped_round(saved)), *(yield from self._late_steering())]
        return {**input, "messages": with_valid_unicode([*earlier, *given])} if earlier or given else input

    def _values(self) -> Steps[dict[str, Any]]:
        snapshot = yield Effect.of(self.agent, "get_state", self.config)
        return dict(snapshot.values)

    def _refuse_another_user(self, saved: CheckpointTuple) -> Steps[None]:
        meter = saved.checkpoint["channel_values"].get("context_meter") or Meter()
        if meter.get("version", STATE_VERSION) != STATE_VERSION:
            meter = upgraded((yield from self._values()))["context_meter"]
        acting_user(self.call, with_known_owner(self.call, meter))

    def _refuse_foreign_turn(self, saved: CheckpointTuple | None) -> None:
        """LangGraph would skip the nodes that this graph lacks, and end the turn with its work undone."""
        if saved and (foreign := sorted(waiting_nodes(saved) - self.agent.nodes.keys())):
            raise InputError(
                f"this thread stopped at the node {foreign[0]!r} of another graph; "
                "resume it with the agent that began the turn, or send a new message"
            )

    def _stopped_round(self, saved: CheckpointTuple | None) -> Steps[list[Any]]:
        """New input makes LangGraph drop a stopped round, though some of its calls have had their effect."""
        if saved is None:
            return []
        config = self.config
        pending = [value for _, channel, value in saved.pending_writes or () if channel == "staged_results" and value]
        if pending and not config["configurable"].get("checkpoint_id"):  # keeps what those calls wrote to other keys
            yield Effect.of(self.agent, "update_state", config, None, END)
        return unstaged(chain(saved.checkpoint["channel_values"].get("staged_results") or (), *pending)).messages

    def _late_steering(self) -> Steps[list[Any]]:
        """Words sent as the last turn ended were said before this input, and must not overrule it."""
        call = self.call
        with suppress(StorageError):  # The turn warns when it next looks there.
            if inbox.has_mail(call.shelf, call.thread_id):
                return inbox.collect(call.shelf, call.thread_id, (yield from self._values()).get("messages", []))
        return []


def take_our_context(schema: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Take out of the run's context those of our settings that the caller's schema would drop or refuse."""
    if not isinstance(given := options.get("context"), Mapping) or schema is None or is_typeddict(schema):
        return {}
    ours = {name: value for name, value in given.items() if name in (*RunContext.__annotations__, *SPEND_LIMITS)}
    ours = {name: value for name, value in ours.items() if name not in fields_of(schema)} if ours else {}
    options["context"] = {name: value for name, value in given.items() if name not in ours}
    return ours
