"""The interface of a provider. Its defaults serve an unknown client, and change as little as they can."""

import re
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from cachetools import LRUCache, cached
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.runnables import RunnableConfig

from turngraph.models.cache_keys import key_of, key_of_client
from turngraph.models.cache_marks import MAX_MARKS, with_cache_marks
from turngraph.models.media import ImageLimit, Media
from turngraph.models.usage import Usage, usage_in
from turngraph.models.windows import DEFAULT_WINDOW

Ending = Literal["complete", "cut", "refused", "paused", "failed"]
Ttl = Literal["5m", "1h"]

CAP_FIELDS = ("max_tokens", "max_output_tokens", "max_completion_tokens", "num_predict", "max_new_tokens")
PROFILE_FLAGS = {"image": "image_inputs", "audio": "audio_inputs", "video": "video_inputs", "file": "pdf_inputs"}
TTL_SECONDS = {"5m": 300, "1h": 3600}
_REMEMBERED_CLIENTS = 64
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CUTS = ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded")
_REFUSALS = ("content_filter", "refusal")
_GOOD_REASON = re.compile(
    r"(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_use|tool_calls?|function_call)+", re.IGNORECASE
)
"""A reason may be repeated, since LangChain joins those of a stream's chunks and some gateways send two."""


def stop_reason(reply: AIMessage) -> str:
    """The provider's own word. It is empty for a client that gives none."""
    metadata = reply.response_metadata
    reasons = [(metadata.get("incomplete_details") or {}).get("reason"), *map(metadata.get, _REASON_KEYS)]
    return str(next(filter(None, reasons), ""))


@dataclass(frozen=True, eq=False)
class Provider:
    """One chat model, with the rules of the API behind it."""

    client: BaseChatModel
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the caller or a middleware has bound to the client."""
    config: RunnableConfig = field(default_factory=RunnableConfig)
    fallback: "Provider | None" = None
    falls_back_on: tuple[type[BaseException], ...] = ()

    protocol: ClassVar[str] = ""
    authors: ClassVar[tuple[str, ...]] = ()
    """The `model_provider` that this client puts on its replies."""
    takes_user_after_results: ClassVar[bool] = False
    """If not, steering goes inside the last result. Many chat templates refuse a user message there."""
    refuses_long_requests: ClassVar[bool] = False
    """Whether the API is known to refuse a request that is too long, where a local server may cut it silently."""
    takes_free_form_objects: ClassVar[bool] = True
    binds_reasoning_to_prefix: ClassVar[bool] = False
    """If so, a change to anything before a reply makes that reply's reasoning invalid."""
    native_blocks: ClassVar[frozenset[str] | None] = None
    """The types of content block that pass as they are, besides text and media. None lets every block pass."""
    call_id: ClassVar[re.Pattern[str]] = re.compile(".+", re.DOTALL)
    refusals: ClassVar[tuple[str, ...]] = ()
    pauses: ClassVar[tuple[str, ...]] = ()
    """`refusals` and `pauses` are stop reasons that only this provider gives."""
    image_limit: ClassVar[ImageLimit] = ImageLimit(encoded_bytes=20_000_000, side=30_000)
    default_window: ClassVar[int] = DEFAULT_WINDOW

    @cached_property
    def name(self) -> str:
        fields = (getattr(self.client, field, None) for field in ("model_name", "model", "model_id", "deployment_name"))
        own = next((name for name in fields if name and isinstance(name, str)), type(self.client).__name__)
        return str(self.options.get("model") or own)

    @cached_property
    def origin(self) -> str:
        """Stamped on a reply. Its reasoning goes back only to a model with the same origin."""
        return f"{self.protocol or type(self.client).__name__}:{self.name}"

    @cached_property
    def profile(self) -> Mapping[str, Any]:
        return getattr(self.client, "profile", None) or {}

    @cached_property
    def identity(self) -> Hashable:
        """Providers with the same identity take a message in the same form."""
        return type(self).__name__, self.origin, *map(self.profile.get, PROFILE_FLAGS.values())

    def setting(self, name: str) -> Any:
        """An option of the request, wherever the caller has put it."""
        tables = [getattr(self.client, table, None) for table in ("model_kwargs", "extra_body")]
        values = [self.options.get(name), *(table.get(name) for table in tables if isinstance(table, dict))]
        return next((value for value in values if value is not None), getattr(self.client, name, None))

    def with_options(self, options: Mapping[str, Any]) -> "Provider":
        fallback = self.fallback and self.fallback.with_options(options)
        return replace(self, options={**self.options, **options}, fallback=fallback) if options else self

    # Limits

    def window(self) -> int | None:
        return self.profile.get("max_input_tokens")

    @property
    def takes_tools(self) -> bool:
        return getattr(self.client.bind_tools, "__func__", None) is not BaseChatModel.bind_tools

    @property
    def output_cap(self) -> int | None:
        caps = [*map(self.options.get, CAP_FIELDS), getattr(self.client, self._cap_field or "", None)]
        return next((cap for cap in caps if isinstance(cap, int) and cap > 0), None)

    @property
    def has_default_cap(self) -> bool:
        """Whether the client has filled in the model's largest cap, which nobody chose."""
        return False

    @property
    def thinking_budget(self) -> int:
        """Tokens that thinking may take out of the cap on a reply. The cap must be larger."""
        return 0

    @property
    def _cap_field(self) -> str | None:
        return next((name for name in CAP_FIELDS if name in getattr(type(self.client), "model_fields", ())), None)

    # The request

    def configured(self, cap: int | None, window: int, is_quiet: bool) -> tuple[BaseChatModel, dict[str, Any]]:
        """The client and its options for one request. Providers name the cap differently, so its own field is set."""
        changes = self.client_changes(window)
        options = dict(self.options)
        if cap is not None and self._cap_field and cap != self.output_cap:
            changes[self._cap_field] = cap
            options = {name: value for name, value in options.items() if name not in CAP_FIELDS}
        if is_quiet and self.protocol:  # An unknown client may count its own calls, which a copy of it would miss.
            changes["disable_streaming"] = True
        client = _changed(self.client, changes)[0] if changes else self.client
        return client, options

    def client_changes(self, window: int) -> dict[str, Any]:
        return {}

    def call_options(self, cache_key: str | None, is_quiet: bool) -> dict[str, Any]:
        options: dict[str, Any] = {"stream": False} if is_quiet and not self.protocol else {}
        if cache_key and self.takes_cache_key and self.setting("prompt_cache_key") is None:
            options["prompt_cache_key"] = cache_key
        return options

    def takes_media(self, media: Media) -> bool:
        return True

    def keeps_media_in(self, result: AnyMessage) -> bool:
        """If not, a tool's images follow its round in a user message."""
        return True

    def media_block(self, media: Media) -> dict[str, Any]:
        return media.portable

    @property
    def minds_the_prefix(self) -> bool:
        """Whether a reply goes back in another form once something before it has changed."""
        return self.binds_reasoning_to_prefix

    def own_reply(self, reply: AIMessage, is_prefix_changed: bool) -> AIMessage:
        """A reply that this model wrote, as it takes it back."""
        return reply

    def foreign_reply(self, reply: AIMessage) -> AIMessage:
        """A reply that has only text and calls, with whatever this model needs in place of its own reasoning."""
        return reply

    # The cache

    @property
    def takes_cache_key(self) -> bool:
        return False

    @property
    def wants_cache_marks(self) -> bool:
        return "claude" in self.name.lower()

    def with_caching(
        self, messages: Sequence[AnyMessage], tools: Sequence[Any], ttl: Ttl
    ) -> tuple[list[AnyMessage], dict[str, Any]]:
        """The messages with their cache marks, and the options that ask for caching."""
        theirs = [self.setting("cache_control"), *(_mark_on(tool) for tool in tools)]
        theirs = [mark for mark in theirs if isinstance(mark, dict)]
        ttl = theirs[0].get("ttl", "5m") if theirs else ttl  # A longer lifetime may not follow a shorter one.
        return with_cache_marks(messages, ttl, MAX_MARKS - len(theirs)), {}

    def cache_seconds(self, ttl: Ttl) -> float:
        """How long a prefix stays cached after it was last used."""
        automatic = self.setting("cache_control")
        if isinstance(automatic, dict):
            return TTL_SECONDS.get(automatic.get("ttl", "5m"), TTL_SECONDS["5m"])
        return TTL_SECONDS[ttl]

    # The reply

    def usage(self, reply: AIMessage) -> Usage:
        return usage_in(reply)

    def ending(self, reply: AIMessage) -> Ending:
        """Only a reason that is known to be good makes a reply complete."""
        reason = stop_reason(reply).lower()
        is_blocked = (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason")
        if is_blocked or reply.response_metadata.get("normalized_finish_reason") == "refusal":
            return "refused"
        if not reason or _GOOD_REASON.fullmatch(reason):
            return "complete"
        known: dict[Ending, Sequence[str]] = {"cut": _CUTS, "refused": _REFUSALS + self.refusals, "paused": self.pauses}
        return next((ending for ending in known for word in known[ending] if not reason.replace(word, "")), "failed")

    @property
    def edits_context(self) -> bool:
        """Whether the caller has asked the provider to shorten requests itself, so that it may read fewer tokens."""
        return bool(self.setting("context_management")) or self.setting("truncation") == "auto"

    def usage_sums_requests(self, reply: AIMessage) -> bool:
        """Whether the provider ran tools or compacted by itself, and so has read the prompt more than once."""
        return False


def _mark_on(tool: Any) -> Any:
    return (tool if isinstance(tool, dict) else tool.extras or {}).get("cache_control")


@cached(
    LRUCache(_REMEMBERED_CLIENTS),
    key=lambda client, changes: (key_of_client(client), key_of(changes)),
    lock=threading.Lock(),
)
def _changed(client: BaseChatModel, changes: dict[str, Any]) -> tuple[BaseChatModel, object]:
    """The copy, and the objects whose ids are in the key, so that no others can take those ids."""
    return client.model_copy(update=changes), (client, vars(client).copy())
