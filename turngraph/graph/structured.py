"""`response_format`: asking for an answer in a schema with one of LangChain's strategies, and reading it back."""

from typing import Any, NamedTuple

from langchain.agents.factory import STRUCTURED_OUTPUT_ERROR_TEMPLATE
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import (
    AutoStrategy,
    MultipleStructuredOutputsError,
    OutputToolBinding,
    ProviderStrategy,
    ProviderStrategyBinding,
    StructuredOutputError,
    StructuredOutputValidationError,
    ToolStrategy,
)
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from turngraph.errors import SettingsError
from turngraph.models.providers.base import Provider
from turngraph.runtime.hook_kinds import class_names
from turngraph.runtime.private import supports_provider_strategy

Strategy = ToolStrategy[Any] | ProviderStrategy[Any] | AutoStrategy[Any]


def as_strategy(given: Any) -> Strategy | None:
    is_strategy = given is None or isinstance(given, ToolStrategy | ProviderStrategy | AutoStrategy)
    return given if is_strategy else AutoStrategy(given)


class Asking(NamedTuple):
    """What one request needs in order to get a structured answer."""

    strategy: ToolStrategy[Any] | ProviderStrategy[Any] | None = None
    tools: tuple[BaseTool, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()


class ResponseFormat:
    def __init__(self, given: Any) -> None:
        self.strategy = strategy = as_strategy(given)
        as_tools = ToolStrategy(strategy.schema) if isinstance(strategy, AutoStrategy) else strategy
        self._as_tools = as_tools if isinstance(as_tools, ToolStrategy) else None
        specs = self._as_tools.schema_specs if self._as_tools else []
        self._bindings = {spec.name: OutputToolBinding.from_schema_spec(spec) for spec in specs}

    def asking(self, request: ModelRequest[Any], provider: Provider) -> Asking:
        strategy = as_strategy(request.response_format)
        if isinstance(strategy, AutoStrategy):
            if supports_provider_strategy(provider.client, request.tools):
                strategy = ProviderStrategy(strategy.schema)
            else:
                strategy = self._as_tools if strategy is self.strategy else ToolStrategy(strategy.schema)
        if isinstance(strategy, ProviderStrategy):
            is_strict = "BaseChatOpenAI" in class_names(provider.client) and not provider.setting("use_responses_api")
            options = strategy.to_model_kwargs() | ({"strict": True} if is_strict else {})
            return Asking(strategy, (), tuple(options.items()))
        if strategy is None:
            return Asking()
        names = [spec.name for spec in strategy.schema_specs]
        if unknown := next((name for name in names if name not in self._bindings), None):
            raise SettingsError(f"ToolStrategy specifies tool '{unknown}' which wasn't declared in the response_format")
        return Asking(strategy, tuple(self._bindings[name].tool for name in names), (("tool_choice", "any"),))

    def read(self, reply: AIMessage, asking: Asking) -> ModelResponse[Any]:
        """The reply, with its answer parsed, or with results that tell the model what to mend."""
        strategy = asking.strategy
        if isinstance(strategy, ProviderStrategy) and not reply.tool_calls:
            try:
                return ModelResponse(
                    [reply], ProviderStrategyBinding.from_schema_spec(strategy.schema_spec).parse(reply)
                )
            except Exception as error:
                name = getattr(strategy.schema_spec.schema, "__name__", "response_format")
                raise StructuredOutputValidationError(name, error, reply) from error
        calls = [call for call in reply.tool_calls if call["name"] in self._bindings]
        if not calls or not isinstance(strategy, ToolStrategy):
            return ModelResponse([reply])
        answer = None
        try:
            answer = self._parsed(calls, reply)
            text = strategy.tool_message_content or f"Returning structured response: {answer}"
        except StructuredOutputError as error:
            text = _advice(error, strategy.handle_errors)
        results = [ToolMessage(text, tool_call_id=call["id"], name=call["name"]) for call in calls]
        return ModelResponse([reply, *results], answer)

    def _parsed(self, calls: list[ToolCall], reply: AIMessage) -> Any:
        if len(calls) > 1:
            raise MultipleStructuredOutputsError([call["name"] for call in calls], reply)
        try:
            return self._bindings[calls[0]["name"]].parse(calls[0]["args"])
        except Exception as error:
            raise StructuredOutputValidationError(calls[0]["name"], error, reply) from error


def _advice(error: StructuredOutputError, handling: Any) -> str:
    """What the model is told, as the strategy's `handle_errors` says. An error that it does not cover is raised."""
    if isinstance(handling, str):
        return handling
    if handling is True or (isinstance(handling, type | tuple) and isinstance(error, handling)):
        return STRUCTURED_OUTPUT_ERROR_TEMPLATE.format(error=error)
    if handling is False or isinstance(handling, type | tuple):
        raise error
    return str(handling(error))
