"""Claude through Anthropic's Messages API, on any cloud."""

from langchain_core.messages import AIMessage, AnyMessage

from turngraph.models.media import CLAUDE_IMAGE_LIMIT, Media
from turngraph.models.providers.base import Provider
from turngraph.state.messages import block_types


class Anthropic(Provider):
    protocol = "anthropic"
    authors = ("anthropic",)
    takes_user_after_results = True
    refuses_long_requests = True
    binds_reasoning_to_prefix = True
    native_blocks = frozenset({"document", "search_result", "tool_reference", "tool_result", "container_upload"})
    pauses = ("pause_turn", "compaction")
    image_limit = CLAUDE_IMAGE_LIMIT

    @property
    def has_default_cap(self) -> bool:
        return self.output_cap == self.profile.get("max_output_tokens")

    @property
    def thinking_budget(self) -> int:
        return int((self.setting("thinking") or {}).get("budget_tokens") or 0)

    @property
    def wants_cache_marks(self) -> bool:
        return True

    def takes_media(self, media: Media) -> bool:
        return media.is_web_image or media.is_pdf or (media.is_uploaded and media.kind in ("image", "file"))

    def keeps_media_in(self, result: AnyMessage) -> bool:
        return getattr(result, "status", "") != "error"  # A result with `is_error` may hold only text.

    def usage_sums_requests(self, reply: AIMessage) -> bool:
        return not block_types(reply).isdisjoint({"server_tool_use", "server_tool_call", "mcp_tool_use", "compaction"})
