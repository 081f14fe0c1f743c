"""The other middleware of the agent that we have joined, and what we leave to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from turngraph.models.providers.base import Provider
from turngraph.runtime.hook_kinds import AnyMiddleware, implements, may_mask, retries_the_model
from turngraph.runtime.model_hooks import ModelHooks
from turngraph.tools.schemas import as_tool

_CACHING = {"anthropic": "AnthropicPromptCachingMiddleware", "bedrock": "BedrockPromptCachingMiddleware"}


@dataclass(frozen=True)
class Neighbours:
    model_hooks: ModelHooks = field(default_factory=ModelHooks)
    sees_results_later: bool = False
    """Whether a hook that may mask a tool's result gets it after us. It must get the whole, so spilling waits."""

    @classmethod
    def of(cls, ours: AnyMiddleware, agent: Mapping[str, Any]) -> "Neighbours":
        """`agent` holds the variables of `create_agent`."""
        stack = list(agent["middleware"])
        place = next((index for index, other in enumerate(stack) if other is ours), len(stack))
        earlier = stack[:place]
        later = stack[place + 1 :]
        hooks = ModelHooks(
            before=[other for other in earlier if implements(other, "wrap_model_call")],
            after=[other for other in later if implements(other, "wrap_model_call")],
            tools=[tool if isinstance(tool, dict) else as_tool(tool) for tool in agent["tools"]],
            system_message=agent["system_message"],
            response_format=agent["initial_response_format"],
            stack=[*earlier, *later],
        )
        return cls(hooks, any(may_mask(other, "wrap_tool_call") for other in earlier))

    def settings_for(self, provider: Provider) -> dict[str, Any]:
        """The settings that switch off what a neighbour does already. Providers take only a few cache marks."""
        settings: dict[str, Any] = {}
        if any(other.name == _CACHING.get(provider.protocol) for other in self.model_hooks.stack):
            settings["cache_marks"] = False
        if retries_the_model(self.model_hooks.stack):
            settings["max_retries"] = 0
        return settings
