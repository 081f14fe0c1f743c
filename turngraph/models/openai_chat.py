"""A thin chat model for any OpenAI-compatible endpoint."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai
from cachetools import LRUCache, cached
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field, PrivateAttr, SecretStr

from turngraph.errors import SettingsError
from turngraph.models.cache_keys import key_of, key_of_client
from turngraph.models.openai_wire import Json, StreamReader, reply_from, to_wire, with_media_after_results
from turngraph.state.messages import as_compact_json

OPENAI_URL = "https://api.openai.com/v1"
MISTRAL_MODELS = re.compile(r"(?:mi[sx]|minis|magis|devs|codes|pix|vox)tral")
STATELESS_RESPONSES: Json = {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}
_PATH = "/chat/completions"
_LIST_SECONDS = 5
_REMEMBERED_CONNECTIONS = 256
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


class _Connection:
    """The clients for one endpoint and key, each made on first use. An async client serves only its own loop."""

    def __init__(self, options: Json) -> None:
        self._options = options
        self._lock = threading.Lock()
        self._by_loop: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = {}
        self.windows: dict[str, int] = {}

    @cached_property
    def client(self) -> openai.OpenAI:
        return openai.OpenAI(**self._options)

    async def async_client(self) -> openai.AsyncOpenAI:
        loop = asyncio.get_running_loop()
        return self._by_loop.get(loop) or await asyncio.to_thread(self._connect, loop)

    def _connect(self, loop: asyncio.AbstractEventLoop) -> openai.AsyncOpenAI:
        """Off the loop, since a new client reads certificates and platform facts from disk."""
        with self._lock:
            for closed in [other for other in self._by_loop if other.is_closed()]:
                del self._by_loop[closed]
            if loop not in self._by_loop:
                client = openai.AsyncOpenAI(**self._options)
                client.platform_headers()
                self._by_loop[loop] = client
            return self._by_loop[loop]


def _connections() -> Callable[[Json], _Connection]:
    """A model's copies share this cache, so a copy with another endpoint or key must not find the same entry."""
    return cached(LRUCache(_REMEMBERED_CONNECTIONS), key=key_of, lock=threading.Lock())(
        lambda given: _Connection(given)
    )


class OpenAIChat(BaseChatModel):
    """Keeps what `ChatOpenAI` drops: `cache_control` marks, `reasoning_content`, and usage in a stream."""

    model_config = ConfigDict(extra="forbid")

    model: str
    base_url: str | None = None
    """Unset, `OPENAI_BASE_URL`, else OpenAI."""
    api_key: SecretStr | str | None = Field(default=None, repr=False, exclude=True)
    """Unset, `OPENAI_API_KEY`. Only OpenAI itself is known to need one."""
    max_tokens: int | None = None
    temperature: float | None = None
    timeout: float = 600
    max_retries: int = 0
    """The SDK's own retries. The agent loop retries by itself, and knows which errors are worth it."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for every request, such as `reasoning_effort` or `prompt_cache_key`."""
    default_headers: dict[str, str] | None = Field(default=None, repr=False, exclude=True)

    _connection_for: Callable[[Json], _Connection] = PrivateAttr(default_factory=_connections)

    @property
    def _llm_type(self) -> str:
        return "turngraph-openai"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "max_tokens": self.max_tokens, "temperature": self.temperature, **self.extra_body}

    @property
    def endpoint(self) -> str:
        return self.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL

    def context_window(self) -> int | None:
        """The window that the endpoint's model list states, if it states one."""
        connection = self._connection()
        known = connection.windows
        if self.model not in known and (window := listed_window(connection.client, self.model)):
            known[self.model] = window
        return known.get(self.model)

    def check_settings(self) -> None:
        """Raise now, rather than at the first request, if the key is missing or the endpoint is no URL."""
        self._client_options()

    def over_responses(self) -> BaseChatModel:
        """LangChain's client for OpenAI's Responses API, with this model's settings."""
        return _over_responses(self, self._client_options())[0]

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice in ("auto", "none", "required", "any"):
            kwargs["tool_choice"] = "required" if tool_choice == "any" else tool_choice
        elif tool_choice:
            kwargs["tool_choice"] = {"type": "function", "function": {"name": tool_choice}}
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        body = self._body(messages, stop, kwargs, stream=False)
        return self._result(self._connection().client.post(_PATH, content=body, cast_to=object))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        body = self._body(messages, stop, kwargs, stream=False)
        client = await self._connection().async_client()
        return self._result(await client.post(_PATH, content=body, cast_to=object))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        body = self._body(messages, stop, kwargs, stream=True)
        reader = StreamReader()
        client = self._connection().client
        with client.post(_PATH, content=body, cast_to=object, stream=True, stream_cls=openai.Stream[Any]) as events:
            for event in events:
                if (chunk := reader.chunk(event)) is not None:
                    yield ChatGenerationChunk(message=chunk)
        yield _closing_chunk(reader)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        body = self._body(messages, stop, kwargs, stream=True)
        reader = StreamReader()
        client = await self._connection().async_client()
        events = await client.post(_PATH, content=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[Any])
        async with events:
            async for event in events:
                if (chunk := reader.chunk(event)) is not None:
                    yield ChatGenerationChunk(message=chunk)
        yield _closing_chunk(reader)

    def _body(self, messages: list[BaseMessage], stop: list[str] | None, options: Json, stream: bool) -> bytes:
        """Sent as bytes: the SDK's typed path walks every message again, which costs more than the rest of a step."""
        stays = bool(MISTRAL_MODELS.search(self.model.lower()))
        messages = with_media_after_results(messages, lambda _: stays)
        body: Json = {"model": self.model, "messages": to_wire(messages), "temperature": self.temperature, "stop": stop}
        body |= {"max_tokens": self.max_tokens, **self.extra_body, **options, "stream": stream or None}
        body.pop("ls_structured_output_format", None)
        if self._is_openai():  # its reasoning models refuse max_tokens, and many other servers know no other name
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        if stream:
            body.setdefault("stream_options", {"include_usage": True})
        return as_compact_json({key: value for key, value in body.items() if value not in (None, [])})

    def _result(self, response: Any) -> ChatResult:
        if not isinstance(response, dict) or not response.get("choices"):  # gateways put errors in a 200
            raise ValueError(f"{self.endpoint} sent no completion: {response!s:.1000}")
        return ChatResult(generations=[ChatGeneration(message=reply_from(response))])

    def _is_openai(self) -> bool:
        return (urlsplit(self.endpoint).hostname or "").endswith(("api.openai.com", ".openai.azure.com"))

    def _client_options(self) -> Json:
        url = urlsplit(self.endpoint)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise SettingsError(f"the endpoint {self.endpoint!r} should look like http://localhost:8080/v1")
        key = self.api_key.get_secret_value() if isinstance(self.api_key, SecretStr) else self.api_key
        key = key or os.environ.get("OPENAI_API_KEY")
        if not key and self._is_openai():
            raise SettingsError("no API key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs none")
        options = {"timeout": self.timeout, "max_retries": self.max_retries, "default_headers": self.default_headers}
        return {"base_url": self.endpoint, "api_key": key or "none", **options}

    def _connection(self) -> _Connection:
        return self._connection_for(self._client_options())


@cached(
    LRUCache(_REMEMBERED_CONNECTIONS),
    key=lambda model, options: (key_of_client(model), key_of(options)),
    lock=threading.Lock(),
)
def _over_responses(model: OpenAIChat, options: Json) -> tuple[BaseChatModel, object]:
    """The client, and the objects whose ids are in the key, so that no others can take those ids."""
    from langchain_openai import ChatOpenAI  # It is slow to import.

    shared = [*BaseChatModel.model_fields, "model", "max_tokens", "temperature"]
    fields = {name: getattr(model, name) for name in shared if getattr(model, name) is not None}
    extra_body = dict(model.extra_body)
    fields["reasoning_effort"] = extra_body.pop("reasoning_effort", None)
    client = ChatOpenAI(**fields, **options, **STATELESS_RESPONSES, extra_body=extra_body or None)
    return client, (model, vars(model).copy())


def _closing_chunk(reader: StreamReader) -> ChatGenerationChunk:
    if reader.finish_reason is None:
        raise IncompleteStreamError("the reply's stream ended before the reply did")
    return ChatGenerationChunk(message=reader.last_chunk())


def listed_window(client: openai.OpenAI, name: str) -> int | None:
    """The window in `/models`, as llama.cpp, vLLM, OpenRouter, Groq and Mistral state it."""
    try:
        listing: Any = client.with_options(timeout=_LIST_SECONDS, max_retries=0).get("/models", cast_to=object)
    except (openai.OpenAIError, ValueError):
        return None
    entries = listing.get("data") if isinstance(listing, dict) else listing
    entries = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    for entry in entries:
        if entry.get("id") == name or len(entries) == 1:  # llama.cpp serves its one model under any name
            stated = [(entry.get("meta") or {}).get("n_ctx"), *map(entry.get, _WINDOW_FIELDS)]
            return next((window for window in stated if isinstance(window, int) and window > 0), None)
    return None
