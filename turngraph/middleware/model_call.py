"""One step in the middleware: the work of six of the graph's nodes, inside `wrap_model_call`."""

from asyncio import AbstractEventLoop, run_coroutine_threadsafe
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, StructuredOutputError, ToolStrategy
from langchain_core.callbacks import CallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from turngraph.core.decide import check
from turngraph.core.effects import Effect, Steps
from turngraph.core.model_input import ModelInput, Sender
from turngraph.core.opening import open_turn, settle_model
from turngraph.core.send import HostError, send
from turngraph.core.summarize import compact, summarize_ahead
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.middleware.neighbours import Neighbours
from turngraph.middleware.watching import Watcher
from turngraph.runtime.private import supports_provider_strategy
from turngraph.runtime.sending import direct_sender
from turngraph.runtime.task import Task
from turngraph.state.events import Event
from turngraph.state.messages import calls_of

_BACKGROUND_SECONDS = 900
"""A loop that was stopped and never closed would otherwise hold a worker for good."""


def model_call(
    task: Task, request: ModelRequest[Any], handler: Any, neighbours: Neighbours, loop: AbstractEventLoop | None = None
) -> Steps[ExtendedModelResponse[Any]]:
    run, thread = task.as_requested(request, task.thread)
    if left_to_others := neighbours.settings_for(run.provider):
        run = replace(run, settings=run.settings.model_copy(update=left_to_others))
    is_watched = neighbours.have_the_last_word or request.response_format is not None
    sender = _HandlerSender(run, request, handler, is_watched, neighbours.have_the_last_word, loop)
    run = replace(
        run,
        added_tokens=lambda: sender.added_tokens,
        log_request=lambda sent: task.log_request(sender.watcher.as_seen(sent) if sender.watcher else sent),
        emit=lambda event: task.emit(sender.with_model(event)),
    )
    outcome = yield from _step(run, thread, sender)
    result = [outcome.value if message is sender.reply else message for message in sender.response.result]
    update = {**task.update(outcome.thread), **task.frame_update(run, sender.added_tokens)}
    return ExtendedModelResponse(replace(sender.response, result=result), Command(update=update))


def _step(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage]]:
    """The graph's edges as a loop: check, compact if it is time, and send, until there is a reply."""
    outcome: Outcome[Any]
    if thread.meter.get("turn_steps") and thread.prompt:
        is_switched = thread.meter.get("model") != run.provider.name
        outcome = check(run, settle_model(run, thread) if is_switched else thread, "response")
    else:
        outcome = open_turn(run, thread)
    while not isinstance(outcome.value, AIMessage):
        thread = outcome.thread
        if outcome.value:
            thread = yield from compact(run, thread, sender, outcome.value, why=outcome.why)
        outcome = check(run, thread, "preflight")
        if not outcome.value:
            outcome = yield from send(run, outcome.thread, sender)
    return Outcome(
        (yield from summarize_ahead(run, outcome.thread, sender, not calls_of(outcome.value))), outcome.value
    )


class _HandlerSender:
    """Reaches the model through LangChain's `handler`, and so through the middleware that is listed after ours."""

    def __init__(
        self,
        run: Run,
        request: ModelRequest[Any],
        handler: Any,
        is_watched: bool,
        is_wrapped: bool,
        loop: AbstractEventLoop | None,
    ) -> None:
        self._request, self._handler, self._loop = request, handler, loop
        self._is_watched, self._is_wrapped = is_watched, is_wrapped
        self._added_before = run.added_tokens()
        self.watcher: Watcher | None = None
        self.response: ModelResponse[Any] = ModelResponse([])
        self.reply: AIMessage | None = None

    @property
    def added_tokens(self) -> int:
        return self.watcher.added_tokens if self.watcher else self._added_before

    def with_model(self, event: Event) -> Event:
        """A step is booked to the model that answered, which later middleware may have chosen."""
        return {**event, "model": self.watcher.model} if event["type"] == "step" and self.watcher else event

    def __call__(self, sent: ModelInput) -> Effect:
        if sent.is_aside and sent.offer.tools and (answers := _answer_tools(self._request, sent)):
            offer = sent.offer._replace(tools=[*sent.offer.tools, *answers], checksum=~sent.offer.checksum)
            sent = replace(sent, offer=offer)
        if sent.is_background and not self._is_wrapped:  # Called directly, it outlives an async run's loop.
            return direct_sender({})(sent)

        def call() -> AIMessage:
            if self._loop:
                return run_coroutine_threadsafe(acall(), self._loop).result(_BACKGROUND_SECONDS)
            with self._surroundings(sent):
                return self._reply_in(self._handler(self._as_request(sent)), sent)

        async def acall() -> AIMessage:
            with self._surroundings(sent):
                return self._reply_in(await self._handler(self._as_request(sent)), sent)

        return Effect(call, acall)

    def _as_request(self, sent: ModelInput) -> ModelRequest[Any]:
        given, system = self._request, sent.system
        if system and given.system_message:
            system = given.system_message.model_copy(update={"content": system.content, "id": None})
        options, tools = {**sent.options, **sent.call_options}, list(sent.offer.tools)
        tool_choice = options.pop("tool_choice", given.tool_choice)
        request = given.override(model=sent.model, model_settings=options, tools=tools, tool_choice=tool_choice)
        request = request.override(system_message=system, messages=sent.messages)
        return request.override(response_format=None, tool_choice=None) if sent.is_aside else request

    def _reply_in(self, response: ModelResponse[Any], sent: ModelInput) -> AIMessage:
        reply = next((message for message in response.result if isinstance(message, AIMessage)), AIMessage(""))
        if not sent.is_aside:
            if self.watcher and self.watcher.overflow:
                raise self.watcher.overflow
            self.response, self.reply = response, reply
        return reply

    @contextmanager
    def _surroundings(self, sent: ModelInput) -> Iterator[None]:
        """The handler takes no config, so ours goes in the variable that the model reads its config from."""
        config: RunnableConfig | None = var_child_runnable_config.get()
        if not sent.is_aside:
            self.watcher = Watcher(sent, self.added_tokens, self._request.tool_choice)
        if self.watcher and self._is_watched and not sent.is_aside:
            config = ensure_config()
            config["callbacks"] = manager = CallbackManager.configure(config.get("callbacks"))
            manager.add_handler(self.watcher)
        token = var_child_runnable_config.set(sent.config(config or {}))
        try:
            yield
        except (GraphBubbleUp, StructuredOutputError) as error:
            raise HostError(error) from None
        finally:
            var_child_runnable_config.reset(token)


def _answer_tools(request: ModelRequest[Any], sent: ModelInput) -> list[BaseTool]:
    """The tools that LangChain adds for `response_format`. A summary request without them would miss the cache."""
    strategy = request.response_format
    if isinstance(strategy, AutoStrategy) and not supports_provider_strategy(sent.model, request.tools):
        strategy = ToolStrategy(strategy.schema)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else []
    return [OutputToolBinding.from_schema_spec(spec).tool for spec in specs]
