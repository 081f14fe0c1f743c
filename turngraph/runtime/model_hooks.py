"""The caller's `wrap_model_call` hooks govern all that leaves: steps, summaries, the handoff and asides."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse, PIIMiddleware
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ToolStrategy
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langchain_core.utils.utils import LC_AUTO_PREFIX
from langgraph.runtime import Runtime
from langgraph.types import Command

from turngraph.core.effects import Effect, Steps, ask, run_async, run_sync, steps_of
from turngraph.core.model_input import ModelInput, Sender
from turngraph.core.opening import settle_model
from turngraph.core.thread import Run, ThreadState
from turngraph.runtime.channels import StateUpdate
from turngraph.runtime.hook_kinds import AnyMiddleware, chained, may_mask
from turngraph.runtime.models import direct_sender, provider_of
from turngraph.runtime.private import supports_provider_strategy
from turngraph.runtime.run import frame_of, side_config, thread_of
from turngraph.state.messages import ORIGINAL_REF, PREVIEW, SPILL, fingerprint, ref_of, with_ids
from turngraph.state.records import Frame
from turngraph.tools.schemas import AnyTool, schema_of

T = TypeVar("T")
Request = ModelRequest[Any]
_ID = operator.attrgetter("id")


class LeaveHooks(BaseException):
    """Leaves the hooks with no reply. It is no `Exception`, so that no retry or fallback takes it for a failure."""


@dataclass(frozen=True)
class ModelHooks:
    """An agent's hooks, and what it hands the first of them."""

    before: Sequence[AnyMiddleware] = ()
    """They see the whole transcript, and the view is made from what they pass on."""
    after: Sequence[AnyMiddleware] = ()
    """They see the view."""
    tools: Sequence[AnyTool] = field(default_factory=list)
    system_message: SystemMessage | None = None
    response_format: Any = None
    stack: Sequence[AnyMiddleware] = ()
    """All of the agent's other middleware."""

    def without_pii(self, messages: Sequence[HumanMessage], runtime: Runtime[Any]) -> list[Any]:
        """For words of the user's that `PIIMiddleware` would miss, since its own hook has run or will not run."""
        redacted: list[Any] = list(messages)
        for other in self.stack:
            if isinstance(other, PIIMiddleware) and redacted:
                redacted = (other.before_model({"messages": redacted}, runtime) or {}).get("messages", redacted)
        return redacted

    def request(self, run: Run, state: Mapping[str, Any], runtime: Runtime[Any]) -> Request:
        """A run that names nobody acts for the thread's owner, so a hook that routes by user is told who that is."""
        context = runtime.context or {}
        if run.user.namespace and isinstance(context, dict) and not context.get("memory_namespace"):
            runtime = runtime.override(context={**context, "memory_namespace": run.user.namespace})
        return ModelRequest(
            model=run.setup.model,  # type: ignore[arg-type]
            messages=list(state.get("messages") or ()),
            system_message=self.system_message,
            tools=list(self.tools),
            response_format=self.response_format,
            state=state,  # type: ignore[arg-type]
            runtime=runtime,
        )


def through_hooks(
    hooks: Sequence[AnyMiddleware],
    request: Request,
    handle: Callable[[Request], Steps[ModelResponse[Any]]],
    commands: list[Command[Any]],
) -> Effect:
    """The effect's result is the response, or None after `LeaveHooks`. The hooks' commands are added to `commands`."""

    def afresh(handler: Any) -> Any:
        def again(request: Request) -> Any:
            commands.clear()  # When a hook tries again, the commands from its last try no longer count.
            return handler(request)

        return again

    def layer(hook: AnyMiddleware) -> Any:
        return lambda request, handler: _unwrapped(hook.wrap_model_call(request, afresh(handler)), commands)

    def alayer(hook: AnyMiddleware) -> Any:
        async def wrapper(request: Request, handler: Any) -> Any:
            return _unwrapped(await hook.awrap_model_call(request, afresh(handler)), commands)

        return wrapper

    call = chained(list(map(layer, hooks)), lambda request: run_sync(handle(request)))
    acall = chained(list(map(alayer, hooks)), lambda request: run_async(handle(request)))
    return Effect(partial(call, request), partial(acall, request)).within(lambda: suppress(LeaveHooks))


def _unwrapped(result: Any, commands: list[Command[Any]]) -> ModelResponse[Any]:
    if isinstance(result, AIMessage):
        return ModelResponse([result])
    if not isinstance(result, ExtendedModelResponse):
        return result  # type: ignore[no-any-return]
    if command := result.command:
        if refused := next((name for name in ("goto", "resume", "graph") if getattr(command, name)), None):
            raise NotImplementedError(f"Command {refused} is not yet supported in wrap_model_call; use jump_to")
        commands.append(command)
    return result.model_response


def inside_hooks(
    hooks: ModelHooks,
    request: Request,
    run: Run,
    thread: ThreadState,
    config: RunnableConfig,
    work: Callable[[Run, ThreadState, Sender], Steps[T]],
) -> Steps[T | None]:
    """Do work that is no step with the model and the messages that the hooks pass on. None if a hook answers itself."""
    masking = [hook for hook in hooks.before if may_mask(hook, "wrap_model_call")]
    if not masking:
        return (yield from work(run, thread, side_sender(hooks.after, request)))
    done: list[T] = []

    def handle(passed: Request) -> Steps[ModelResponse[Any]]:
        provider = provider_of(passed.model, config, passed.model_settings, run.tools)
        routed = replace(run, provider=provider)
        masked = _with_messages(thread, _split_off_appended(_with_lasting_ids(passed.messages, thread.transcript))[0])
        if masked.meter.get("model") != provider.name:
            masked = settle_model(routed, masked)
        done.append((yield from work(routed, masked, side_sender(hooks.after, passed))))
        raise LeaveHooks

    yield through_hooks(masking, request, handle, []).within(lambda: current_config(side_config(config, "compaction")))
    return done[0] if done else None


def masked_focus(
    hooks: ModelHooks, request: Request, run: Run, config: RunnableConfig, focus: str | None
) -> Steps[str | None]:
    """A compaction's focus goes to the model too, so the hooks are shown it as a message of the user's."""
    if not focus:
        return None
    shown = [*request.messages, *hooks.without_pii([HumanMessage(focus, id="focus")], request.runtime)]

    def as_passed_on(run: Run, thread: ThreadState, sender: Sender) -> Steps[str | None]:
        return steps_of(lambda: next((each.text for each in thread.transcript if each.id == "focus"), None))

    thread = thread_of({**request.state, "messages": shown})
    return (yield from inside_hooks(hooks, request.override(messages=shown), run, thread, config, as_passed_on))


def side_sender(later_hooks: Sequence[AnyMiddleware], given: Request) -> Sender:
    """For a summary or an aside. It passes the hooks that see the view, and can outlive the run."""

    def sender(sent: ModelInput) -> Effect:
        if sent.offer.tools and (answers := _answer_tools(given, sent)):
            offer = sent.offer._replace(tools=[*sent.offer.tools, *answers], checksum=~sent.offer.checksum)
            sent = replace(sent, offer=offer)
        if not later_hooks:
            return direct_sender({})(sent)
        request = as_request(sent, given).override(response_format=None, tool_choice=None)

        def handle(passed: Request) -> Steps[ModelResponse[Any]]:
            chosen = request if sent.has_own_model else passed
            tools = passed.tools if sent.offer.tools else []
            bind = (lambda: chosen.model.bind_tools(tools, **chosen.model_settings)) if tools else None
            messages = [*filter(None, [passed.system_message]), *passed.messages]
            reply = yield ask(bind or (lambda: chosen.model.bind(**chosen.model_settings)), messages, {})
            return ModelResponse([reply])

        hooked = through_hooks(later_hooks, request, handle, [])
        return hooked.within(lambda: current_config(sent.config({}))).then(reply_in)

    return sender


@contextmanager
def current_config(config: RunnableConfig) -> Iterator[None]:
    """A hook takes no config, so it goes in the variable that `get_config` and the model read theirs from."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def as_request(sent: ModelInput, given: Request) -> Request:
    system = sent.system
    if system and given.system_message:
        system = given.system_message.model_copy(update={"content": system.content, "id": None})
    options = {**sent.options, **sent.call_options}
    tool_choice = options.pop("tool_choice", given.tool_choice)
    return given.override(
        model=sent.model,
        model_settings=options,
        tools=list(sent.offer.tools),
        tool_choice=tool_choice,
        system_message=system,
        messages=sent.messages,
    )


def reply_in(response: ModelResponse[Any]) -> AIMessage:
    return next((message for message in response.result if isinstance(message, AIMessage)), AIMessage(""))


def _answer_tools(request: Request, sent: ModelInput) -> list[BaseTool]:
    """The tools that LangChain adds for `response_format`. A summary request without them would miss the cache."""
    strategy = request.response_format
    if isinstance(strategy, AutoStrategy) and not supports_provider_strategy(sent.model, request.tools):
        strategy = ToolStrategy(strategy.schema)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else []
    offered = {schema.get("function", {}).get("name") for schema in sent.offer.schemas}
    return [OutputToolBinding.from_schema_spec(spec).tool for spec in specs if spec.name not in offered]


def as_requested(run: Run, thread: ThreadState, request: Request, config: RunnableConfig) -> tuple[Run, ThreadState]:
    """The run and the thread with the model, prompt, tools and messages that the hooks have settled on."""
    history, appended = _split_off_appended(_with_lasting_ids(request.messages, thread.transcript))
    system = request.system_message.content if request.system_message else ""
    provider = provider_of(request.model, config, request.model_settings, request.tools)
    run = replace(run, provider=provider, tools=request.tools, host_prompt=system, appended=appended)
    return run, _with_messages(thread, history)


def frame_update(state: Mapping[str, Any], run: Run, added_tokens: int) -> StateUpdate:
    frame = Frame(system=run.host_prompt or "", tools=list(map(schema_of, run.tools)), added_tokens=added_tokens)
    return {} if frame == frame_of(state) else {"context_frame": frame}


def _with_messages(thread: ThreadState, messages: list[AnyMessage]) -> ThreadState:
    """A message that a hook has changed keeps the ref of the stored one, and loses the preview of its old text."""
    if _are_the_same(messages, thread.transcript):
        return thread
    messages = messages if all(map(_ID, messages)) else with_ids(messages)
    stored = {message.id: message for message in thread.transcript}
    for index, message in enumerate(messages):
        old = stored.get(message.id)
        if old is not None and old is not message and fingerprint(old) != fingerprint(message):
            dropped = (PREVIEW, SPILL) if PREVIEW in message.additional_kwargs else ()
            marks = {name: value for name, value in message.additional_kwargs.items() if name not in dropped}
            messages[index] = message.model_copy(update={"additional_kwargs": {**marks, ORIGINAL_REF: ref_of(old)}})
            thread = thread.noting(is_rewritten=True)
    return thread.with_transcript(messages)


def _are_the_same(messages: Sequence[AnyMessage], transcript: Sequence[AnyMessage]) -> bool:
    return len(messages) == len(transcript) and all(map(operator.is_, messages, transcript))


def _with_lasting_ids(messages: Sequence[AnyMessage], transcript: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    """LangChain gives a message that a hook makes a random id, which will be another at the next step.

    Such a message takes the id of the one whose place it has taken, and otherwise has none.
    """
    if _are_the_same(messages, transcript):
        return messages
    stored = set(map(_ID, transcript))
    present = set(map(_ID, messages))
    lasting = list(messages)
    for index, (new, old) in enumerate(zip_longest(messages, transcript[: len(messages)])):
        if new.id not in stored and (new.id or LC_AUTO_PREFIX).startswith(LC_AUTO_PREFIX):
            is_in_its_place = old is not None and old.type == new.type and old.id not in present
            lasting[index] = new.model_copy(update={"id": old.id if is_in_its_place else None})
    return lasting


def _split_off_appended(messages: Sequence[AnyMessage]) -> tuple[list[AnyMessage], list[AnyMessage]]:
    """Messages at the end that have no id were added for this request, so no compaction may point at them.

    One that follows a reply stands in for the user's own message, and is part of the history.
    """
    end = len(messages)
    while end > 1 and not messages[end - 1].id and messages[end - 1].type != "tool" and messages[end - 2].type != "ai":
        end -= 1
    return list(messages[:end]), list(messages[end:])
