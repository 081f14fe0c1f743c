"""One step in the middleware: the work of six of the graph's nodes, inside `wrap_model_call`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from turngraph.core.effects import Effect, Steps
from turngraph.core.model_input import ModelInput
from turngraph.core.request_log.writing import SentRequest
from turngraph.core.send import HostError
from turngraph.core.spending import require_price
from turngraph.core.step import take_step
from turngraph.core.thread import Run
from turngraph.errors import SettingsError
from turngraph.middleware.neighbours import Neighbours
from turngraph.models.failures import OVERFLOWS, classify
from turngraph.models.tokens import count_messages, count_text
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.model_hooks import (
    as_request,
    as_requested,
    current_config,
    frame_update,
    reply_in,
    side_sender,
)
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import Opened, state_update, thread_of
from turngraph.settings import Settings
from turngraph.state.events import Event
from turngraph.state.messages import as_json, checksum

_OPTIONS = ("tool_choice", "response_format", "temperature", "top_p")


def model_call(
    call: Invocation, opened: Opened, neighbours: Neighbours, request: ModelRequest[Any], handler: Any
) -> Steps[ExtendedModelResponse[Any]]:
    state, run, journal = opened
    started = time.time()
    run, thread = as_requested(run, thread_of(state), request, call.config)
    if left_to_others := neighbours.settings_for(run.provider):
        run = replace(run, settings=run.settings.model_copy(update=left_to_others))
    sender = _HandlerSender(request, handler, neighbours, run)
    run = replace(
        run,
        added_tokens=lambda: sender.added_tokens,
        log_request=lambda sent: journal.log_request(sender.watcher.as_seen(sent) if sender.watcher else sent),
        emit=lambda event: journal.emit(sender.with_model(event)),
    )
    outcome = yield from take_step(run, thread, sender)
    refuse_if_overtaken(call, started)
    update = {**state_update(state, outcome.thread), **frame_update(state, run, sender.added_tokens)}
    return ExtendedModelResponse(sender.response_with(outcome.value), Command(update=journal.added_to(update)))


class _HandlerSender:
    """Reaches the model through LangChain's `handler`, and so through the middleware that is listed after ours."""

    def __init__(self, request: ModelRequest[Any], handler: Any, neighbours: Neighbours, run: Run) -> None:
        self._request = request
        self._handler = handler
        self._later_hooks = neighbours.model_hooks.after
        self._added_before = run.added_tokens()
        self._settings = run.settings
        self._response: ModelResponse[Any] | None = None
        self.watcher: _Watcher | None = None

    @property
    def added_tokens(self) -> int:
        return self.watcher.added_tokens if self.watcher else self._added_before

    def with_model(self, event: Event) -> Event:
        """A step is booked to the model that answered, which later middleware may have chosen."""
        return {**event, "model": self.watcher.model} if event["type"] == "step" and self.watcher else event

    def response_with(self, reply: AIMessage) -> ModelResponse[Any]:
        """LangChain's response, with the reply as we have checked it."""
        if self._response is None:
            return ModelResponse([reply])
        given = reply_in(self._response)
        return replace(self._response, result=[reply if each is given else each for each in self._response.result])

    def __call__(self, sent: ModelInput) -> Effect:
        if sent.is_aside:
            return side_sender(self._later_hooks, self._request)(sent)
        call = partial(self._handler, as_request(sent, self._request))
        return Effect(call, call).then(self._reply_in).within(lambda: self._watching(sent))

    def _reply_in(self, response: ModelResponse[Any]) -> AIMessage:
        if self.watcher and self.watcher.overflow:
            raise self.watcher.overflow
        self._response = response
        return reply_in(response)

    @contextmanager
    def _watching(self, sent: ModelInput) -> Iterator[None]:
        config = var_child_runnable_config.get() or {}
        self.watcher = _Watcher(sent, self.added_tokens, self._request.tool_choice, self._settings)
        if self._later_hooks or self._request.response_format is not None:
            config = ensure_config()
            config["callbacks"] = manager = CallbackManager.configure(config.get("callbacks"))
            manager.add_handler(self.watcher)
        try:
            with current_config(sent.config(config)):
                yield
        except (GraphBubbleUp, StructuredOutputError, SettingsError) as error:
            raise HostError(error) from None


class _Watcher(BaseCallbackHandler):
    """Sees what later middleware and LangChain make of a request. Its facts keep their defaults if it is not called."""

    run_inline = True
    raise_error = True
    ignore_chain = True

    def __init__(self, sent: ModelInput, added_tokens: int, tool_choice: Any, settings: Settings) -> None:
        self._sent = sent
        self._settings = settings
        self._changes: dict[str, Any] = {}
        self._options = {"tool_choice": tool_choice} if tool_choice else {}
        self.added_tokens = added_tokens
        self.model = sent.provider.name
        self.overflow: BaseException | None = None
        """A refusal for size that no later call has made good. Retry middleware may have turned it into a reply."""

    def as_seen(self, sent: SentRequest) -> SentRequest:
        return sent._replace(**self._changes, model=self.model, options={**sent.options, **self._options})

    def on_chat_model_start(self, serialized: Any, messages: list[list[Any]], **details: Any) -> None:
        sent = self._sent
        parameters = details.get("invocation_params") or {}
        added = count_messages(messages[0]) - count_messages(sent.all_messages)
        tools = parameters.get("tools") or ()
        self._changes = {"messages": messages[0], "memo": None}  # They may have been edited in place.
        if len(tools) != len(sent.offer.tools):  # The same tools in the provider's own format are not an addition.
            self._changes |= {"tools": tools, "tools_checksum": checksum(as_json(tools))}
            added += count_text(as_json(tools)) - sent.offer.tokens
        self.added_tokens = added  # Below zero, later middleware has shortened the request.
        self._options |= {name: parameters[name] for name in _OPTIONS if parameters.get(name) is not None}
        model = (details.get("metadata") or {}).get("ls_model_name") or ""
        self.model = sent.provider.name if model in sent.provider.name else model
        require_price(self._settings, self.model)

    def on_llm_error(self, error: BaseException, **details: Any) -> None:
        if isinstance(error, Exception) and classify(error).kind in OVERFLOWS:
            self.overflow = self.overflow or error

    def on_llm_end(self, response: Any, **details: Any) -> None:
        self.overflow = None
