"""From a model or its name to its provider, and calling it with its tools bound once and not at every step."""

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache, cached
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from turngraph.core.effects import Effect, ask
from turngraph.core.model_input import ModelInput, Sender
from turngraph.errors import SettingsError
from turngraph.models.cache_keys import key_of
from turngraph.models.openai_chat import OpenAIChat
from turngraph.models.providers.base import Provider
from turngraph.models.providers.choice import OPENAI_MODELS, rules_for
from turngraph.runtime.private import ConfigurableModel, configured_model
from turngraph.settings import Settings

ModelLike = Runnable[Any, Any] | str
_WRAPPERS = (RunnableBinding, RunnableWithFallbacks, DynamicRunnable, ConfigurableModel)
_REMEMBERED_MODELS = 64
_LANGGRAPH_KEYS = ("__", "checkpoint_", "thread_id")
_DEEPSEEK_URL = "https://api.deepseek.com/v1"
_REMEMBERED_BINDINGS = 32


def chat_model(model: ModelLike, settings: Settings) -> Runnable[Any, Any]:
    if isinstance(model, str):
        return _model_named(model, settings.base_url)
    has_tools = isinstance(model, RunnableBinding) and "tools" in model.kwargs
    if has_tools or not (isinstance(model, _WRAPPERS) or hasattr(type(model), "bind_tools")):
        advice = "; pass tools as tools=" if has_tools else ""
        raise SettingsError(f"a model must be a chat model or a name, not {type(model).__name__}{advice}")
    return model


def _model_named(name: str, base_url: str | None) -> BaseChatModel:
    """A name goes to `base_url` if there is one, and otherwise to the provider that LangChain would choose."""
    if base_url or not name or name.startswith(("gpt-", "ft:")) or OPENAI_MODELS.match(name):
        return OpenAIChat(model=name, base_url=base_url)
    if name.startswith("deepseek"):  # LangChain's client for it drops the reasoning that DeepSeek needs sent back.
        if not (key := os.environ.get("DEEPSEEK_API_KEY")):
            raise SettingsError(f"the model {name!r} needs DEEPSEEK_API_KEY, or base_url for another server")
        endpoint = os.environ.get("DEEPSEEK_API_BASE") or _DEEPSEEK_URL
        return OpenAIChat(model=name.removeprefix("deepseek:"), base_url=endpoint, api_key=key)
    try:
        return init_chat_model(name)
    except Exception as error:  # LangChain does not know the name, or its package or its key is missing.
        if "Unable to infer" not in str(error):
            raise SettingsError(
                f"the model {name!r} cannot be used: {error}. For another server, set base_url."
            ) from error
        if os.environ.get("OPENAI_BASE_URL"):
            return OpenAIChat(model=name)
        advice = f"give its provider, as in 'ollama:{name}', or set base_url to the server that runs it"
        raise SettingsError(f"no provider is known for the model {name!r}: {advice}") from None


def provider_of(model: Any, config: RunnableConfig, options: Mapping[str, Any], tools: Sequence[Any] = ()) -> Provider:
    """The client inside the wrappers. Each fallback is a provider of its own, so that it gets a request of its own."""
    if isinstance(model, RunnableBinding):
        bound = {name: value for name, value in model.kwargs.items() if name != "tools"}
        inner = provider_of(model.bound, merge_configs(model.config, config), {**bound, **options}, tools)
        return replace(inner, config=merge_configs(inner.config, model.config)) if model.config else inner
    if isinstance(model, RunnableWithFallbacks):
        *earlier, chain = (provider_of(each, config, options, tools) for each in model.runnables)
        for provider in reversed(earlier):
            chain = _with_fallback(provider, chain, model.exceptions_to_handle)
        return chain
    if isinstance(model, DynamicRunnable | ConfigurableModel):
        return provider_of(_configured(model, _choices(model, config))[0], config, options, tools)
    client: BaseChatModel = model
    return rules_for(client, options, tools)(client, options)


def _with_fallback(provider: Provider, fallback: Provider, errors: tuple[type[BaseException], ...]) -> Provider:
    if provider.fallback:
        return replace(provider, fallback=_with_fallback(provider.fallback, fallback, errors))
    return replace(provider, fallback=fallback, falls_back_on=errors)


def _choices(model: Runnable[Any, Any], config: RunnableConfig) -> dict[str, Any]:
    """All that the caller has put in the config, since an alternative that is made on demand declares no fields."""
    declared = {spec.id for spec in model.config_specs}
    given = config.get("configurable", {})
    return {name: value for name, value in given.items() if name in declared or not name.startswith(_LANGGRAPH_KEYS)}


@cached(LRUCache(_REMEMBERED_MODELS), key=lambda model, choices: (id(model), key_of(choices)), lock=threading.Lock())
def _configured(model: Any, choices: dict[str, Any]) -> tuple[Any, object]:
    """Making a client is slow, so one is kept for each choice, with the objects whose ids are in the key."""
    config = RunnableConfig(configurable=choices)
    client = model.prepare(config)[0] if isinstance(model, DynamicRunnable) else configured_model(model, config)
    return client, (model, choices)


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
