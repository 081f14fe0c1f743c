"""OpenAI's Responses API."""

import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage

from turngraph.models.media import Media
from turngraph.models.openai_chat import STATELESS_RESPONSES, OpenAIChat
from turngraph.models.providers.base import Provider
from turngraph.models.providers.chat_completions import OpenAI, gpt_version
from turngraph.state.messages import block_types, type_of

_RUN_BY_OPENAI = {"web_search_call", "file_search_call", "code_interpreter_call", "mcp_call", "server_tool_call"}


def needs_responses(model: Provider) -> bool:
    """From gpt-5.4 on, chat completions take tools only with reasoning off. From gpt-5.6 on, it is on by default."""
    if re.search(r"^gpt-.*(?:-pro|codex)|^codex", model.name):
        return True
    effort = model.setting("reasoning_effort")
    if effort is None:
        return gpt_version(model.name) >= (5, 6)
    return effort != "none" and gpt_version(model.name) >= (5, 4)


class Responses(OpenAI):
    protocol = "responses"
    call_id = re.compile(".{1,64}", re.DOTALL)
    native_blocks = frozenset(
        {"input_text", "input_image", "input_file", "mcp_approval_response", "computer_call_output"}
        | {"custom_tool_call_output", "apply_patch_call_output", "tool_search_output", "non_standard"}
    )

    def configured(self, cap: int | None, window: int, is_quiet: bool) -> tuple[BaseChatModel, dict[str, Any]]:
        client, options = super().configured(cap, window, is_quiet)
        return (client.over_responses() if isinstance(client, OpenAIChat) else client), options

    def client_changes(self, window: int) -> dict[str, Any]:
        """Where we choose this API, OpenAI stores no more of the conversation than it would with chat completions."""
        if getattr(self.client, "use_responses_api", True) or not needs_responses(self):
            return {}
        if self.setting("store") is not None or self.minds_the_prefix:
            return {"use_responses_api": True}
        include = sorted({*(self.setting("include") or ()), *STATELESS_RESPONSES["include"]})
        return {**STATELESS_RESPONSES, "include": include}

    def takes_media(self, media: Media) -> bool:
        return media.is_web_image or media.is_pdf or media.is_uploaded

    def keeps_media_in(self, result: AnyMessage) -> bool:
        return True

    @property
    def minds_the_prefix(self) -> bool:
        return bool(self.setting("use_previous_response_id"))

    def own_reply(self, reply: AIMessage, is_prefix_changed: bool) -> AIMessage:
        content = reply.content
        while isinstance(content, list) and content and type_of(content[-1]) == "reasoning":
            content = content[:-1]  # A reasoning item is refused unless the item that it led to follows it.
        metadata = reply.response_metadata
        if is_prefix_changed:  # With `use_previous_response_id`, this id would bring back the history as it was.
            metadata = {key: value for key, value in metadata.items() if key != "id"}
        return reply.model_copy(update={"content": content, "response_metadata": metadata})

    def usage_sums_requests(self, reply: AIMessage) -> bool:
        return not block_types(reply).isdisjoint({*_RUN_BY_OPENAI, "compaction"})
