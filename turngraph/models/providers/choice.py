"""Which provider's rules a chat model follows: by its client's class, and for chat completions by the model's name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel

from turngraph.models.openai_chat import MISTRAL_MODELS, OpenAIChat
from turngraph.models.providers import chat_completions as chat
from turngraph.models.providers.anthropic import Anthropic
from turngraph.models.providers.base import Provider
from turngraph.models.providers.bedrock import Bedrock
from turngraph.models.providers.gemini import Gemini
from turngraph.models.providers.mistral import Mistral
from turngraph.models.providers.ollama import Ollama
from turngraph.models.providers.responses import Responses, needs_responses

OPENAI_MODELS = re.compile(r"(?:^|/)(?:gpt-(?!oss)|chatgpt|codex|o\d(?:-|$))")
_BY_CLIENT: dict[str, type[Provider]] = {
    "ChatAnthropic": Anthropic,
    "ChatAnthropicVertex": Anthropic,
    "ChatBedrockConverse": Bedrock,
    "ChatBedrock": Bedrock,
    "ChatGoogleGenerativeAI": Gemini,
    "ChatVertexAI": Gemini,
    "ChatMistralAI": Mistral,
    "ChatOllama": Ollama,
}
_CHAT_CLIENTS = {"OpenAIChat", "BaseChatOpenAI", "ChatGroq", "ChatOpenRouter", "ChatFireworks"}
_BY_MODEL: tuple[tuple[re.Pattern[str], type[Provider]], ...] = (
    (MISTRAL_MODELS, Mistral),
    (re.compile("claude"), chat.ClaudeOverChat),
    (re.compile("deepseek"), chat.DeepSeek),
    (re.compile("gemini"), chat.GeminiOverChat),
    (OPENAI_MODELS, chat.OpenAI),
    (re.compile("gpt-oss|grok|qwen|kimi|glm|minimax|llama"), chat.LenientChat),
)
_PREFERS_RESPONSES = re.compile(r"^gpt-(?:6|5\.6-sol)|codex")
_ONLY_IN_RESPONSES = ("reasoning", "include", "truncation", "context_management", "use_previous_response_id")


def rules_for(client: BaseChatModel, options: Mapping[str, Any], tools: Sequence[Any] = ()) -> type[Provider]:
    classes = [cls.__name__ for cls in type(client).__mro__]
    if known := next(filter(None, map(_BY_CLIENT.get, classes)), None):
        return known
    if _CHAT_CLIENTS.isdisjoint(classes):
        return Provider
    model = Provider(client, options)
    if _uses_responses(model, tools):
        return Responses
    return next((rules for pattern, rules in _BY_MODEL if pattern.search(model.name.lower())), chat.ChatCompletions)


def _uses_responses(model: Provider, tools: Sequence[Any]) -> bool:
    """Unless it is told, `ChatOpenAI` turns to Responses when a request needs something that only it has."""
    if isinstance(model.client, OpenAIChat):
        return needs_responses(model)
    if isinstance(chosen := getattr(model.client, "use_responses_api", False), bool):
        return chosen
    has_hosted_tool = any(isinstance(tool, dict) and tool.get("type", "function") != "function" for tool in tools)
    is_needed = any(map(model.setting, _ONLY_IN_RESPONSES)) or model.setting("output_version") == "responses/v1"
    return has_hosted_tool or is_needed or needs_responses(model) or bool(_PREFERS_RESPONSES.search(model.name))
