"""A scripted model, for the demo, replays and tests. It understands nothing."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from cachetools import LRUCache
from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr

from turngraph.models.cache_marks import split_marks
from turngraph.models.tokens import count_message, count_text
from turngraph.state.messages import as_json, fingerprint

_CACHED_PREFIXES = 100_000
_LOCK = threading.Lock()


class ScriptedModel(BaseChatModel):
    """Replies with what `script` returns for the request, and reports usage as a provider with a prefix cache would."""

    script: Callable[[list[AnyMessage]], AIMessage | str] = Field(exclude=True)
    model: str = "scripted"
    max_tokens: int | None = None

    _prefixes: LRUCache[int, bool] = PrivateAttr(default_factory=lambda: LRUCache(_CACHED_PREFIXES))

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _reply(self, messages: list[Any], tools: Any) -> AIMessage:
        scripted = self.script(messages)
        reply = AIMessage(scripted) if isinstance(scripted, str) else scripted
        schemas = as_json(tools) if tools else ""
        sizes = [count_text(schemas), *map(count_message, messages)]
        fingerprints = map(fingerprint, split_marks(messages)[0])
        keys = list(accumulate(fingerprints, lambda prefix, last: hash((prefix, last)), initial=hash(schemas)))
        with _LOCK:
            hits = next((index for index, key in enumerate(keys) if not self._prefixes.get(key)), len(keys))
            self._prefixes.update(dict.fromkeys(keys[hits:], True))
        prompt = sum(sizes)
        output = count_message(reply)
        usage = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
        details = {"input_token_details": {"cache_read": sum(sizes[:hits])}}
        return reply.model_copy(update={"id": None, "usage_metadata": usage | details})

    def _generate(
        self, messages: list[Any], stop: Any = None, run_manager: CallbackManagerForLLMRun | None = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs.get("tools")))])

    def _stream(
        self, messages: list[Any], stop: Any = None, run_manager: CallbackManagerForLLMRun | None = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._reply(messages, kwargs.get("tools"))
        pieces = re.findall(r"\S+\s*|\s+", reply.content) if isinstance(reply.content, str) else [reply.content]
        for piece in pieces:
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        calls = [
            tool_call_chunk(name=call["name"], args=as_json(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(reply.tool_calls)
        ]
        last = AIMessageChunk(
            content="",
            tool_call_chunks=calls,
            usage_metadata=reply.usage_metadata,
            response_metadata=reply.response_metadata,
        )
        yield ChatGenerationChunk(message=last)
