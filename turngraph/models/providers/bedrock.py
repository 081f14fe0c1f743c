"""Any model through Amazon Bedrock's Converse API."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage

from turngraph.models.media import CLAUDE_IMAGE_LIMIT, Media
from turngraph.models.providers.base import Provider, Ttl


class Bedrock(Provider):
    protocol = "bedrock"
    authors = ("bedrock_converse", "bedrock")
    takes_user_after_results = True
    refuses_long_requests = True
    binds_reasoning_to_prefix = True
    native_blocks = frozenset({"json", "guard_content", "search_result"})
    call_id = re.compile(r"[A-Za-z0-9_-]{1,64}")
    refusals = ("guardrail_intervened", "content_filtered")
    image_limit = CLAUDE_IMAGE_LIMIT

    @property
    def thinking_budget(self) -> int:
        fields = self.setting("additional_model_request_fields") or {}
        thinking = fields.get("thinking") or fields.get("reasoning_config") or self.setting("thinking") or {}
        return int(thinking.get("budget_tokens") or 0)

    @property
    def wants_cache_marks(self) -> bool:
        """An inference profile's name is an ARN, so the model behind it is looked at too."""
        return bool(re.search("claude|anthropic|nova", f"{self.name} {self.setting('base_model_id')}".lower()))

    def with_caching(
        self, messages: Sequence[AnyMessage], tools: Sequence[Any], ttl: Ttl
    ) -> tuple[list[AnyMessage], dict[str, Any]]:
        """With this option, the client puts a `cachePoint` after the tools, the prompt and the last messages."""
        if "cache_control" in self.options:
            return list(messages), {}
        return list(messages), {"cache_control": {"type": "ephemeral", "ttl": ttl}}

    def takes_media(self, media: Media) -> bool:
        return media.is_inline and (media.is_web_image or media.kind in ("file", "video"))

    def keeps_media_in(self, result: AnyMessage) -> bool:
        return getattr(result, "status", "") != "error"
