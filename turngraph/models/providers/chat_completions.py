"""OpenAI's chat completions API, which many servers speak, each with rules of its own for some families of model."""

import re
from dataclasses import replace
from typing import ClassVar

import openai
from langchain_core.messages import AIMessage, AnyMessage

from turngraph.models.media import CLAUDE_IMAGE_LIMIT, Media
from turngraph.models.openai_chat import OpenAIChat, listed_window
from turngraph.models.openai_wire import CALL_EXTRAS
from turngraph.models.providers.base import Provider, Ttl
from turngraph.models.usage import Usage
from turngraph.models.windows import known_window

_EXTENDED_RETENTION_SECONDS = 24 * 3600
_DEEPSEEK_CACHE_SECONDS = 3 * 3600


def gpt_version(name: str) -> tuple[int, int]:
    """(5, 6) for `gpt-5.6-terra`, and (0, 0) for a model of another family. Azure's `gpt-35-turbo` is (3, 0)."""
    found = re.match(r"gpt-(\d)(?:\.(\d+))?", name.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


class ChatCompletions(Provider):
    """A model that we do not know, whose chat template may be strict about roles."""

    protocol = "chat"
    authors: ClassVar[tuple[str, ...]] = ("openai", "deepseek", "xai", "groq", "openrouter")
    native_blocks: ClassVar[frozenset[str] | None] = frozenset()

    def window(self) -> int | None:
        """A server may run a well-known model with a smaller window, so it is asked before any table."""
        if window := super().window():
            return window
        if isinstance(self.client, OpenAIChat):
            return self.client.context_window() or known_window(self.name)
        client = getattr(self.client, "root_client", None)
        return (isinstance(client, openai.OpenAI) and listed_window(client, self.name)) or known_window(self.name)

    def takes_media(self, media: Media) -> bool:
        return media.is_web_image or (media.is_inline and (media.is_pdf or media.kind == "audio")) or media.is_uploaded

    def keeps_media_in(self, result: AnyMessage) -> bool:
        return False

    def usage(self, reply: AIMessage) -> Usage:
        """Some clients leave the cached tokens in the server's own report, under one of these names."""
        usage = super().usage(reply)
        raw = reply.response_metadata.get("token_usage") or {}
        details = raw.get("prompt_tokens_details") or {}
        stated = raw.get("prompt_cache_hit_tokens") or details.get("cached_tokens") or raw.get("num_cached_tokens")
        return replace(usage, cached=usage.cached or stated or 0)


class LenientChat(ChatCompletions):
    """A family whose API or template takes a user message after tool results."""

    takes_user_after_results = True


class OpenAI(LenientChat):
    refuses_long_requests = True
    call_id = re.compile(".{1,40}", re.DOTALL)

    @property
    def takes_cache_key(self) -> bool:
        return True

    def cache_seconds(self, ttl: Ttl) -> float:
        """OpenAI keeps the prefixes of gpt-4.1 and later models for up to a day, unless it is told not to."""
        retention = self.setting("prompt_cache_retention")
        is_extended_by_default = retention is None and gpt_version(self.name.rpartition("/")[2]) >= (4, 1)
        if retention == "24h" or is_extended_by_default:
            return _EXTENDED_RETENTION_SECONDS
        return super().cache_seconds(ttl)


class ClaudeOverChat(LenientChat):
    refuses_long_requests = True
    binds_reasoning_to_prefix = True
    call_id = re.compile(r"[A-Za-z0-9_-]+")
    image_limit = CLAUDE_IMAGE_LIMIT


class DeepSeek(LenientChat):
    """In thinking mode, every assistant message needs `reasoning_content`, even one that we made up."""

    def own_reply(self, reply: AIMessage, is_prefix_changed: bool) -> AIMessage:
        return reply.model_copy(update={"additional_kwargs": {"reasoning_content": "", **reply.additional_kwargs}})

    def foreign_reply(self, reply: AIMessage) -> AIMessage:
        return self.own_reply(reply, is_prefix_changed=False)

    def cache_seconds(self, ttl: Ttl) -> float:
        return _DEEPSEEK_CACHE_SECONDS


class GeminiOverChat(LenientChat):
    refuses_long_requests = True
    takes_free_form_objects = False

    def foreign_reply(self, reply: AIMessage) -> AIMessage:
        """The first call of a reply needs a thought signature. Google documents this stand-in for one."""
        stand_in = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
        extras = {call["id"]: stand_in for call in reply.tool_calls[:1]}
        return reply.model_copy(update={"additional_kwargs": {CALL_EXTRAS: extras}}) if extras else reply
