"""A mock of the chat completions API. The sources in brackets are listed in `base.py`."""

import json
import re
from itertools import pairwise

from tests.support.wire.base import Json, Provider, blocks_in, new_id, require


class Chat(Provider):
    """Chat completions, not streamed. The model's name picks Mistral's or DeepSeek's rules, else OpenAI's."""

    def answer(self, path: str, body: Json) -> Json:
        messages, is_mistral, is_deepseek = body["messages"], "mistral" in body["model"], "deepseek" in body["model"]
        # seen: github.com/BerriAI/litellm/pull/34569
        is_reasoning = re.match(r"gpt-(5\.[6-9]|[6-9])", body["model"]) and body.get("reasoning_effort") != "none"
        require(not (is_reasoning and body.get("tools")), "Function tools with reasoning_effort are not supported.")
        for index, (message, after) in enumerate(pairwise([*messages, Json(role="")])):
            ids = [call["id"] for call in message.get("tool_calls") or ()]
            require(ids == [m.get("tool_call_id") for m in messages[index + 1 :][: len(ids)]], "A call has no result.")
            kinds = {block["type"] for block in blocks_in(message.get("content"))} - {"text", "refusal"}
            is_allowed = not kinds or is_mistral or message["role"] == "user"  # the openai SDK's request types
            require(is_allowed, f"Invalid value: {kinds} in a message with role '{message['role']}'.")
            if is_mistral:  # seen: github.com/datapizza-labs/datapizza-ai/issues/98, avante-corp/avante.nvim#2951
                require(message["role"] + after["role"] != "tooluser", "Unexpected role 'user' after role 'tool'")
                require(all(re.fullmatch("[a-zA-Z0-9]{9}", i) for i in ids), "Tool call id must have a length of 9.")
            is_echoed = not (is_deepseek and message["role"] == "assistant") or "reasoning_content" in message  # [D]
            require(is_echoed, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        overflow = "This model's maximum context length is {window} tokens. However, you requested {size} tokens."
        if is_mistral:
            overflow = "Prompt contains {size} tokens, too large for model with {window} maximum context length"
        reply, (size, read) = self.admit(body, [body.get("tools"), *messages], overflow), self.usage[-1]
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in reply.calls]
        said = {"content": reply.text} | ({"reasoning_content": reply.thinking} if is_deepseek else {})
        calls = [{"id": new_id()[:9], "type": "function", "function": function} for function in functions]
        usage: Json = {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9}
        usage |= {"prompt_tokens_details": {"cached_tokens": read}, "prompt_cache_hit_tokens": read * is_deepseek}
        stop = reply.stop or ("tool_calls" if calls else "stop")
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": calls, **said}, "finish_reason": stop}
        return {"id": new_id(), "created": 0, "model": body["model"], "choices": [choice], "usage": usage}
