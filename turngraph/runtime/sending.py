"""Calling a model directly, with its tools bound once and not at every step."""

import threading
from collections.abc import Hashable
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.runnables import Runnable, RunnableConfig

from turngraph.core.effects import Effect, ask
from turngraph.core.model_input import ModelInput, Sender
from turngraph.models.cache_keys import key_of

_REMEMBERED_BINDINGS = 32


def direct_sender(config: RunnableConfig) -> Sender:
    def sender(request: ModelInput) -> Effect:
        return ask(lambda: _bound(request)[0], request.all_messages, request.config(config), **request.call_options)

    return sender


def _binding_key(request: ModelInput) -> Hashable:
    return id(request.model), request.offer.checksum, tuple(map(id, request.offer.tools)), key_of(request.options)


@cached(LRUCache(_REMEMBERED_BINDINGS), key=_binding_key, lock=threading.Lock())
def _bound(request: ModelInput) -> tuple[Runnable[Any, Any], object]:
    """The binding, and the objects whose ids are in the key, so that no others can take those ids."""
    bound: Runnable[Any, Any] = request.model
    if request.offer.tools:
        bound = request.model.bind_tools(request.offer.tools, **request.options)
    elif request.options:
        bound = request.model.bind(**request.options)
    return bound, (request.model, request.offer, request.options)
