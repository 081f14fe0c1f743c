"""`memory`: writes at once, while the prompt keeps its snapshot until the cache is lost anyway."""

import re
import unicodedata
from typing import Literal

from langchain_core.tools import ToolException

from turngraph.prompt.memory import FILES, Target
from turngraph.tools.scope import builtin, current_call

_BULLET = re.compile(r"\s*(?:[-*+•]\s+(?=\S))*")
_WORD_BREAK = re.compile(r"[\s。、]|(?<!\d),")
_OPENING_MARKS = "\"'`“„‘«「(¿¡"
_CLOSING_MARKS = "\"'`”“»」).,;:!?।؟،"


@builtin()
def memory(
    action: Literal["add", "replace", "remove"],
    target: Target = "memory",
    content: str = "",
    old_text: str = "",
) -> str:
    scope = current_call()
    settings = scope.settings
    content = _single_spaced(content)
    old_text = _single_spaced(old_text)
    result = "Saved."
    if scope.memory is None or not (settings.memory_enabled if target == "memory" else settings.user_profile_enabled):
        raise ToolException(f"the target {target!r} is switched off")
    if action != "remove" and not content:
        raise ToolException(f"{action} needs content")

    def change(saved: str) -> str:
        nonlocal result
        lines = saved.splitlines()
        if action == "add":
            if same := next((line for line in lines if _gist_of(line) == _gist_of(content)), None):
                result = f"Already saved, as: {_fact_in(same)}"
            else:
                lines.append(f"- {_fact_in(content)}")
        elif action == "remove":
            old = _fact_meant(old_text, saved)
            lines = [line for line in lines if _fact_in(line) != old]
            result = f"Removed the line: {old}"
        else:
            old = _fact_meant(old_text, saved)
            new = _replaced(old, old_text, content)
            lines = [_bullet_of(line) + new if _fact_in(line) == old else line for line in lines]
            result = f"Saved. The line is now: {new}"
        text = "".join(f"{line}\n" for line in lines)
        if len(text) > max(settings.memory_max_chars, len(saved)):
            raise ToolException(
                f"over the cap of {settings.memory_max_chars:,} characters; make room first. Saved:\n{saved}"
            )
        return text

    scope.memory.update(FILES[target], change)
    return result


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _bullet_of(line: str) -> str:
    return bullet[0] if (bullet := _BULLET.match(line)) else ""


def _fact_in(line: str) -> str:
    return _single_spaced(line.removeprefix(_bullet_of(line)))


def _gist_of(line: str) -> str:
    """A fact without its capitals and the punctuation around its words. `C++`, `-5` and `1.5` keep their meaning."""
    fact = unicodedata.normalize("NFKC", _fact_in(line)).casefold().replace("’", "'")
    words = (word.lstrip(_OPENING_MARKS).rstrip(_CLOSING_MARKS) for word in _WORD_BREAK.split(fact))
    return " ".join(word for word in words if word.strip("-–—")) or fact


def _fact_meant(old_text: str, saved: str) -> str:
    """A line that is quoted whole wins over longer ones, and copies count as one. Otherwise neither could be named."""
    lines = saved.splitlines() if old_text else []
    quoted = _fact_in(old_text)
    facts = {_fact_in(line) for line in lines if old_text in _single_spaced(line) or _fact_in(line) == quoted}
    if quoted in facts:
        return quoted
    if len(facts) != 1:
        raise ToolException(f"old_text must match exactly one line, and matches {len(facts)}. Saved:\n{saved}")
    return facts.pop()


def _replaced(fact: str, old_text: str, content: str) -> str:
    """Only the quoted words change. Content that repeats the rest of the line is taken as the whole new line."""
    phrase = old_text if old_text in fact else _fact_in(old_text)
    before, _, after = fact.partition(phrase)
    if phrase in after:
        raise ToolException(f"old_text occurs more than once in its line; quote more of it: {fact}")
    whole = _fact_in(content)
    return whole if whole.startswith(before) and whole.endswith(after) else _fact_in(before + content + after)
