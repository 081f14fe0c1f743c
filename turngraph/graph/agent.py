"""The compiled graph, with what must happen around every run of it."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, nullcontext
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.graph.state import CompiledStateGraph

from turngraph.errors import InputError
from turngraph.nodes.parts import Parent, Parts, RunScope
from turngraph.nodes.staging import unstaged
from turngraph.state.internals import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_DURABILITY,
    SCOPE_KEY,
    ensure_config,
    is_nested,
)
from turngraph.state.messages import MAX_NESTING, nests_too_deep, strings_in
from turngraph.state.records import StagedResult
from turngraph.storage.checkpointer import SqliteCheckpointer
from turngraph.tools.scope import CallScope

MAX_MESSAGE_CHARS = 50_000_000
RECURSION_LIMIT = 2**31 - 1
"""Far out of reach: `max_steps` is what ends a runaway turn, and it does so with a message."""
_LANGCHAIN_RECURSION_LIMIT = 25


class ContextAgent(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled LangGraph graph. Each run holds its thread, and writes every step durably before the next."""

    def __init__(self, *, parts: Parts, **fields: Any) -> None:
        super().__init__(**fields)
        self.parts = parts

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        run = _Run(self, input, config, options)
        with run.lock:
            saved = run.saver.get_tuple(run.config) if run.saver and run.opens_a_turn else None
            yield from super().stream(_with_finished_results(input, saved), run.passed, **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        run = _Run(self, input, config, options)
        async with run.lock:
            saved = await run.saver.aget_tuple(run.config) if run.saver and run.opens_a_turn else None
            chunks: Any = super().astream(_with_finished_results(input, saved), run.passed, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk


class _Run:
    def __init__(self, agent: ContextAgent, input: Any, given: RunnableConfig | None, options: dict[str, Any]) -> None:
        self.config = ensure_config(agent.config, given)
        configurable, nested = self.config["configurable"], is_nested(self.config)
        saver = configurable.get(CONFIG_KEY_CHECKPOINTER, agent.checkpointer)
        self.saver = saver if isinstance(saver, BaseCheckpointSaver) else None
        thread_id = configurable.get("thread_id")
        if self.saver and thread_id is None:
            raise InputError('this agent has a checkpointer, so pass {"configurable": {"thread_id": ...}}')
        self.opens_a_turn = isinstance(input, Mapping) and not nested
        if isinstance(input, Mapping):
            _refuse_oversize(input.get("messages"))
        self.lock: Any = nullcontext()
        if isinstance(saver, SqliteCheckpointer) and not nested:
            self.lock = saver.thread_lock(str(thread_id))
        if self.saver and options.get("durability") is None and CONFIG_KEY_DURABILITY not in configurable:
            options["durability"] = "sync"  # after a hard kill, no other mode keeps every finished step

        outer = configurable.get(SCOPE_KEY)
        parent = outer if isinstance(outer, Parent) and outer.parts is agent.parts else None
        scope = RunScope(parent, is_steerable=parent.is_steerable if parent else not isinstance(outer, CallScope))
        self.passed: RunnableConfig = {**(given or {})}
        self.passed["configurable"] = {**self.passed.get("configurable", {}), SCOPE_KEY: scope}
        if (
            nested or self.config["recursion_limit"] == _LANGCHAIN_RECURSION_LIMIT
        ):  # inherited, not chosen for this graph
            self.passed["recursion_limit"] = RECURSION_LIMIT


def _refuse_oversize(messages: Any) -> None:
    for message in messages if isinstance(messages, list) else [messages]:
        content = message.content if isinstance(message, BaseMessage) else message
        if not isinstance(content, str) and nests_too_deep(content):
            raise InputError(f"a message is nested more than {MAX_NESTING} deep")
        content = list(content) if isinstance(content, tuple) else content
        if (chars := sum(map(len, strings_in(content)))) > MAX_MESSAGE_CHARS:
            raise InputError(f"a message has {chars:,} characters, over the limit of {MAX_MESSAGE_CHARS:,}")


def staged_in(saved: CheckpointTuple) -> list[StagedResult]:
    """The results of a round that was stopped before it was committed."""
    pending = [value for _, channel, value in saved.pending_writes or () if channel == "staged_results" and value]
    return [
        entry
        for entries in (saved.checkpoint["channel_values"].get("staged_results"), *pending)
        for entry in entries or ()
    ]


def _with_finished_results(input: Any, saved: CheckpointTuple | None) -> Any:
    """New input makes LangGraph drop a stopped round, though some of its calls have had their effect."""
    if saved is None or not (entries := staged_in(saved)):
        return input
    results, extra = unstaged(entries)
    given = input.get("messages") or []
    return {**input, "messages": [*results, *extra, *(given if isinstance(given, list) else [given])]}
