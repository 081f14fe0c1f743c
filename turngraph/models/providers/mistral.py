"""Mistral's models, through its own client or any chat completions client."""

import re
from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AnyMessage

from turngraph.models.media import ImageLimit, Media
from turngraph.models.openai_chat import OpenAIChat
from turngraph.models.providers.chat_completions import ChatCompletions


class Mistral(ChatCompletions):
    """It refuses a user message after a result, so steering and a tool's images stay inside the result."""

    authors = ("mistralai", "openai")
    call_id = re.compile(r"[A-Za-z0-9]{9}")
    image_limit = ImageLimit(encoded_bytes=10_000_000, side=10_000)

    @property
    def takes_cache_key(self) -> bool:
        client = self.client
        url = getattr(getattr(client, "root_client", None), "base_url", "")
        host = urlsplit(str(client.endpoint if isinstance(client, OpenAIChat) else url)).hostname or ""
        return host.endswith("mistral.ai") or type(client).__name__ == "ChatMistralAI"

    def takes_media(self, media: Media) -> bool:
        return media.is_web_image

    def keeps_media_in(self, result: AnyMessage) -> bool:
        return True

    def media_block(self, media: Media) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": media.as_url}}
