"""An agent as one node of a larger graph, with no change to that graph's state class.

The agent reads the parent's messages and keys in place, and checkpoints only what it adds during the turn.
What must outlast the turn (prompt, compaction record, counters, events) lives in one private key of the parent.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Unpack

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langgraph.channels.last_value import LastValue
from langgraph.channels.untracked_value import UntrackedValue
from langgraph.graph import StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command

from turngraph.compression.view.view import still_applies
from turngraph.core.effects import Effect, Steps, run_async, run_sync
from turngraph.errors import SettingsError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import AgentOptions, compile_agent, hook_schemas
from turngraph.graph.salvage import Salvage
from turngraph.graph.schemas import embedded_schemas, fields_of, own_fields, typed_dict
from turngraph.runtime.channels import LOGS, MERGED, PARENT_GOTO, PRIVATE_PREFIX
from turngraph.runtime.execution import calling_run
from turngraph.runtime.invocation import Parent, RunScope
from turngraph.runtime.models import ModelLike
from turngraph.runtime.private import (
    CONFIG_KEY_CHECKPOINTER,
    SCOPE_KEY,
    RunnableCallable,
    read_channels,
    streams_subgraphs,
    was_sent,
)
from turngraph.runtime.run import whole_transcript
from turngraph.runtime.shelves import shelf_for
from turngraph.state.messages import is_from_user, with_ids
from turngraph.state.records import Compaction
from turngraph.tools.schemas import Schema, ToolLike

_CARRIED = ("cached_prompt", "compaction", "context_meter", "context_frame")
_OF_ONE_TURN = ("jump_to", "structured_response")
_HOOK_STATE = "middleware"


def private_key(name: str) -> str:
    return PRIVATE_PREFIX + name


def add_context_agent(
    builder: StateGraph[Any, Any, Any, Any],
    name: str,
    model: ModelLike,
    tools: Sequence[ToolLike | Schema] | None = None,
    *,
    output: Literal["messages", "answer"] = "messages",
    **options: Unpack[AgentOptions],
) -> None:
    """Add an agent as the node `name` of any graph that has `messages`. Options are those of `create_context_agent`.

    With `output="answer"`, the parent gets only the turn's last message, and none of its tool rounds.
    """
    if output not in ("messages", "answer"):
        raise SettingsError(f'output is "messages" or "answer", not {output!r}')
    if "messages" not in builder.channels:
        raise SettingsError("add_context_agent needs a parent whose state has a messages key")
    if given := [key for key in ("checkpointer", "store") if options.get(key) is not None]:
        raise SettingsError(f"an embedded agent uses its parent's {given[0]}; pass it to the parent's compile()")
    # A middleware's key is the parent's if the parent has it, and is otherwise kept with the agent's own state.
    own = {
        key: hint
        for key, hint in own_fields(hook_schemas(options)).items()
        if key in _OF_ONE_TURN or key not in builder.channels
    }
    agent = compile_agent(model, tools, name, options, embedded_schemas(own, options.get("context_schema")))
    kept = [key for key in own if key not in _OF_ONE_TURN and not isinstance(agent.channels.get(key), UntrackedValue)]
    embedded = _Embedded(builder.channels, kept, output == "answer")
    fields: dict[str, Any] = dict.fromkeys(builder.channels.keys() & fields_of(builder.state_schema).keys(), Any)
    fields |= {key: hint for key, hint in fields_of(options.get("state_schema")).items() if key not in builder.channels}
    fields |= {"messages": Any, private_key(name): Annotated[dict[str, Any], MERGED]}

    # LangGraph finds a subgraph, to draw it and to read its state, only if the node refers to it directly.
    def call(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return run_sync(_Visit(agent, embedded, state, config, runtime).steps())

    async def acall(state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return await run_async(_Visit(agent, embedded, state, config, runtime).steps())

    builder.add_node(name, RunnableCallable(call, acall, name=name, trace=False), input_schema=typed_dict(name, fields))


class _Embedded(NamedTuple):
    channels: Mapping[str, Any]
    hook_keys: list[str]
    only_answer: bool


class _Visit:
    """One run of the node."""

    def __init__(
        self, agent: ContextAgent, embedded: _Embedded, state: Any, config: RunnableConfig, runtime: Runtime[Any]
    ) -> None:
        self.channels, self.hook_keys, self.only_answer = embedded
        self.agent = agent
        self.config = config
        self.runtime = runtime
        self.values = dict(state if isinstance(state, Mapping) else vars(state))
        self.key = private_key(self.agent.setup.name)
        self.is_branch = was_sent(config)
        self.result: dict[str, Any] = {}

    def steps(self) -> Steps[Any]:
        saved = read_channels(self.config, [self.key]).get(self.key) or {}
        self.values.pop(self.key, None)
        given = self.values.pop("messages", None) or []
        configurable = self.config["configurable"]
        shelf = shelf_for(self.agent.setup, configurable.get(CONFIG_KEY_CHECKPOINTER), self.runtime.store)
        salvage = Salvage(
            self.agent,
            shelf,
            self.config,
            self.channels["messages"],
            is_active=not (self.is_branch or self.only_answer),
        )
        history = yield from salvage.begin(with_ids(given))

        # A branch has its own messages, which the thread's compaction record knows nothing of.
        carried = ("cached_prompt",) if self.is_branch else _CARRIED
        start = {
            "messages": [],
            "parent_updates": salvage.updates,
            **{key: saved[key] for key in carried if saved.get(key)},
            **({} if self.is_branch else saved.get(_HOOK_STATE, {})),
        }
        if salvage.steps:
            start["context_meter"] = {**start.get("context_meter", {}), "steps": salvage.steps}
        is_steerable = not self.is_branch and calling_run() is None
        # A log that may be read without the entries before it must not build on them.
        requests = [] if self.is_branch or salvage.steps else saved.get("context_requests", [])
        logs = {
            "context_requests": requests,
            "context_events": saved.get("context_events", []) + salvage.logs["context_events"],
        }
        parent = Parent(self.agent.setup, history, self.values, self.channels, logs, self.is_branch)
        config = patch_config(self.config, configurable={SCOPE_KEY: RunScope(is_steerable, parent=parent)})
        yield Effect(lambda: self._run(start, config), lambda: self._arun(start, config))
        salvage.end()

        private = {key: new for key in carried if (new := self.result.get(key) or {}) != saved.get(key)}
        private |= {key: salvage.logs[key] + self.result.get(key, []) for key in LOGS}
        if self.hook_keys and not self.is_branch:
            private[_HOOK_STATE] = {key: self.result[key] for key in self.hook_keys if key in self.result}
        final = whole_transcript(history, self.result)
        if self.only_answer:
            final = self._without_rounds(history, final)
            if not still_applies(self.result.get("compaction") or Compaction(), final):
                private.pop("compaction", None)  # It starts among the rounds that are dropped.
        writes = [*salvage.writes(history, final), *self._tool_writes(), (self.key, private)]
        if "structured_response" in self.channels and "structured_response" in self.result:
            writes.append(("structured_response", self.result["structured_response"]))
        return [Command(goto=value) if key == PARENT_GOTO else Command(update={key: value}) for key, value in writes]

    def _without_rounds(self, history: list[AnyMessage], final: list[AnyMessage]) -> list[AnyMessage]:
        """The history, anything that the user said during the turn, and the answer."""
        known = {message.id for message in history}
        kept = [message for message in final if message.id in known or is_from_user(message)]
        if not final or (kept and kept[-1] is final[-1]):
            return kept
        last = final[-1]  # A result cannot stand without its call, so a tool's direct answer becomes the agent's.
        return [*kept, last if last.type == "ai" else AIMessage(last.content, name=self.agent.setup.name, id=last.id)]

    def _tool_writes(self) -> list[tuple[str, Any]]:
        """Each write goes through the parent's reducer once. A key with no reducer takes only one in a step."""
        writes = [write for write in self.result.get("parent_updates", []) if write[0] != "messages"]
        final = {key: position for position, (key, _) in enumerate(writes)}
        return [
            (key, value)
            for position, (key, value) in enumerate(writes)
            if position == final[key] or not isinstance(self.channels.get(key), LastValue)
        ]

    def _options(self) -> dict[str, Any]:
        """With `subgraphs=True` LangGraph passes custom events up by itself."""
        modes = ["values"] if streams_subgraphs(self.config) else ["values", "custom"]
        return {"stream_mode": modes, "context": self.runtime.context}

    def _take(self, mode: str, chunk: Any) -> None:
        if mode == "custom":
            self.runtime.stream_writer(chunk)
        else:
            self.result = chunk

    def _run(self, start: dict[str, Any], config: RunnableConfig) -> None:
        for mode, chunk in self.agent.stream(start, config, **self._options()):
            self._take(mode, chunk)

    async def _arun(self, start: dict[str, Any], config: RunnableConfig) -> None:
        async for mode, chunk in self.agent.astream(start, config, **self._options()):
            self._take(mode, chunk)
