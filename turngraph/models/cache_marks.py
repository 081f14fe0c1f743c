"""Anthropic's explicit cache marks, in the `system_and_3` layout."""

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.messages import AnyMessage, SystemMessage

from turngraph.state.messages import blocks_of, is_media, is_text

MAX_MARKS = 4


def with_cache_marks(
    messages: Sequence[AnyMessage], ttl: Literal["5m", "1h"], marks: int = MAX_MARKS
) -> list[AnyMessage]:
    """Mark the system prompt and the last messages that can carry a mark. The input is left as it is.

    Anthropic takes four marks at most, so the caller's own are removed.
    A message that holds only tool calls has no block for one, and passes its mark to an earlier message.
    """
    mark = {"type": "ephemeral"} if ttl == "5m" else {"type": "ephemeral", "ttl": ttl}
    marked = [_unmarked(message) for message in messages]
    left = max(marks - 1, 0)
    for index in reversed(range(len(marked))):
        message = marked[index]
        is_system = isinstance(message, SystemMessage)
        may_be_marked = (index == 0 and marks > 0) if is_system else left > 0
        if not may_be_marked:
            continue
        blocks = blocks_of(message.content)
        places = [place for place, block in enumerate(blocks) if _can_carry(block)]
        if places:
            blocks[places[-1]] = {**blocks[places[-1]], "cache_control": dict(mark)}
            marked[index] = message.model_copy(update={"content": blocks})
            if not is_system:
                left -= 1
    return marked


def _can_carry(block: dict[str, Any]) -> bool:
    return bool(block["text"].strip()) if is_text(block) else is_media(block)


def _unmarked(message: AnyMessage) -> AnyMessage:
    if isinstance(message.content, str) or not any("cache_control" in block for block in blocks_of(message.content)):
        return message
    blocks = [
        {key: value for key, value in block.items() if key != "cache_control"} for block in blocks_of(message.content)
    ]
    return message.model_copy(update={"content": blocks})


def split_marks(messages: Sequence[AnyMessage]) -> tuple[list[AnyMessage], list[tuple[int, int, Any]]]:
    """The messages without their marks, which move at every step, and each mark with its message and block."""
    plain = list(messages)
    marks = []
    for index, message in enumerate(messages):
        if isinstance(message.content, str):
            continue
        blocks: list[Any] = list(message.content)
        places = [place for place, block in enumerate(blocks) if isinstance(block, dict) and "cache_control" in block]
        for place in places:
            blocks[place] = dict(blocks[place])
            marks.append((index, place, blocks[place].pop("cache_control")))
        if places:
            is_plain_text = len(blocks) == 1 and blocks[0] == {"type": "text", "text": blocks[0].get("text")}
            plain[index] = message.model_copy(update={"content": blocks[0]["text"] if is_plain_text else blocks})
    return plain, marks
