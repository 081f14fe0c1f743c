"""Making an agent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

from langchain.agents.middleware import AgentState, HumanInTheLoopMiddleware, InterruptOnConfig
from langchain_core.messages import SystemMessage
from langgraph.cache.base import BaseCache
from langgraph.prebuilt import ToolCallTransformer
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from turngraph.core.thread import Setup
from turngraph.errors import SettingsError
from turngraph.graph.agent import RECURSION_LIMIT, ContextAgent
from turngraph.graph.hooks import Hooks
from turngraph.graph.schemas import Schemas, own_fields, schemas_for
from turngraph.graph.setup import GraphSetup
from turngraph.graph.structured import ResponseFormat
from turngraph.graph.wiring import wire
from turngraph.runtime.calls import ToolCaller
from turngraph.runtime.hook_kinds import AnyMiddleware, class_names, note_neighbours
from turngraph.runtime.model_hooks import ModelHooks
from turngraph.runtime.models import ModelLike
from turngraph.runtime.options import DEFAULT_NAME, ContextOptions, refuse_unknown, setup_from
from turngraph.runtime.private import SubagentTransformer, fields_of_graph
from turngraph.state.messages import text_of
from turngraph.tools.schemas import Schema, ToolLike


class AgentOptions(ContextOptions, total=False):
    """The keyword arguments of `create_context_agent` and `add_context_agent`. Most are those of `create_agent`."""

    system_prompt: str | SystemMessage | None
    """The caller's text in the context tier."""
    identity: str | None
    """The opening of the prompt, in place of `SOUL.md` or our default. An empty one drops it."""
    middleware: Sequence[AnyMiddleware]
    response_format: Any
    interrupt_on: Mapping[str, bool | InterruptOnConfig] | None
    """The tools that need approval, as `HumanInTheLoopMiddleware` takes them."""
    checkpointer: Checkpointer
    store: BaseStore | None
    state_schema: type[Any] | None
    context_schema: type[Any] | None
    interrupt_before: Literal["*"] | list[str] | None
    interrupt_after: Literal["*"] | list[str] | None
    debug: bool
    cache: BaseCache[Any] | None
    transformers: Sequence[Any] | None


def create_context_agent(
    model: ModelLike,
    tools: Sequence[ToolLike | Schema] | None = None,
    *,
    name: str | None = None,
    **options: Unpack[AgentOptions],
) -> ContextAgent:
    """A compiled graph that runs `model` with `tools` and keeps every request cached and inside the window.

    A name such as `anthropic:claude-opus-5-5` goes to `init_chat_model`, and any other to `OpenAIChat`.
    See `AgentOptions` for the rest.
    """
    own = own_fields([*hook_schemas(options), options.get("state_schema")])
    return compile_agent(model, tools, name, options, schemas_for(own, options.get("context_schema")))


def middleware_of(options: AgentOptions) -> list[AnyMiddleware]:
    middleware = list(options.get("middleware") or ())
    interrupt_on = options.get("interrupt_on")
    if any("ContextMiddleware" in class_names(each) for each in middleware):
        raise SettingsError("this graph does all that ContextMiddleware does; leave it out of middleware=")
    return [*middleware, HumanInTheLoopMiddleware(dict(interrupt_on))] if interrupt_on else middleware


def hook_schemas(options: AgentOptions) -> list[type[Any]]:
    """LangChain's own schema has `jump_to` and `structured_response`."""
    schemas = [each.state_schema for each in middleware_of(options)]
    return [AgentState, *schemas] if schemas or options.get("response_format") is not None else []


def compile_agent(
    model: ModelLike,
    tools: Sequence[ToolLike | Schema] | None,
    name: str | None,
    options: AgentOptions,
    schemas: Schemas,
) -> ContextAgent:
    refuse_unknown(options, AgentOptions)
    hooks = Hooks(middleware_of(options))
    response_format = ResponseFormat(options.get("response_format"))
    prompt = options.get("system_prompt")
    system = SystemMessage(prompt) if isinstance(prompt, str) else prompt
    theirs = [tool for each in hooks.middleware for tool in getattr(each, "tools", ())]
    setup = setup_from(
        options, name or DEFAULT_NAME, model, [*theirs, *(tools or ())], text_of(system) if system else None
    )
    setup.identity = options.get("identity")
    setup.keeps_frame = bool(hooks.around_model or response_format.strategy)
    setup.system_blocks = system.content if system and isinstance(system.content, list) else None
    note_neighbours(setup, hooks.middleware, hooks.around_model)
    interrupt_on = options.get("interrupt_on") or {}
    _refuse_unknown_tools(interrupt_on, setup)
    setup.reviewed_tools = frozenset(interrupt_on).union(setup.reviewed_tools or ())  # False waives a tool's approval.
    caller = ToolCaller(list(setup.toolbox.core.values()), hooks.around_tools)
    model_hooks = ModelHooks(
        hooks.around_model, (), setup.toolbox.listed, system, response_format.strategy, hooks.middleware
    )
    parts = GraphSetup(setup, caller, options.get("state_schema"), hooks, model_hooks, response_format, name)
    transformers = [
        ToolCallTransformer,
        SubagentTransformer,
        *(t for each in hooks.middleware for t in each.transformers),
    ]
    graph = wire(parts, schemas).compile(
        options.get("checkpointer"),
        store=options.get("store"),
        cache=options.get("cache"),
        interrupt_before=options.get("interrupt_before"),
        interrupt_after=options.get("interrupt_after"),
        debug=options.get("debug", False),
        name=setup.name,
        transformers=list({id(each): each for each in (*transformers, *(options.get("transformers") or ()))}.values()),
    )
    config = {"recursion_limit": RECURSION_LIMIT, **({"metadata": {"lc_agent_name": name}} if name else {})}
    return ContextAgent(setup=setup, model_hooks=model_hooks, **fields_of_graph(graph) | {"config": config})


def _refuse_unknown_tools(names: Iterable[str], setup: Setup) -> None:
    """After a slip in a name, the tool that was meant would run with no approval."""
    known = {*setup.toolbox.core, *setup.toolbox.catalog().tools}
    if unknown := sorted(set(names) - known):
        raise SettingsError(
            f"interrupt_on names {unknown[0]!r}, which is not one of this agent's tools; correct the name, "
            "or use HumanInTheLoopMiddleware for a tool that is added later"
        )
