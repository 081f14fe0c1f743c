"""Replacing a text wherever a stored value holds it, and leaving the ids that hold the value together."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, ToolMessage
from pydantic import BaseModel

from turngraph.state.messages import REF_CHARS, SPILL, Spill

ERASED = "[erased]"
_NAMES = frozenset({"id", "type", "name", "tool_call_id", "call_id", "status", "role", "node", "hash", "thread"})
"""In a message, a call or one of LangGraph's records, these fields name things."""
_BOOKKEEPING = frozenset({"context_meter", "removed", "shortened", "stages", "trigger", "model", "agent", "to"})
_RECORDS = ("messages", "context_", "compaction", "staged_results", "turngraph_", "branch:", "jump_to", "__")
"""How the keys of a state start that hold messages, or the records of turngraph or of LangGraph."""
_OF_LANGGRAPH = frozenset({"source", "step", "parents", "run_id", "counters_since_delta_snapshot"})


class Scrubber:
    def __init__(self, replacements: Mapping[str, str], spills: Mapping[str, Spill] | None = None) -> None:
        self._given = replacements
        self._spills = spills or {}
        self._replacements = {form: new for old, new in replacements.items() for form in _spellings(old)}
        self._replacements |= {old[:REF_CHARS]: new["hash"][:REF_CHARS] for old, new in self._spills.items()}

    def renaming(self, spills: Mapping[str, Spill]) -> "Scrubber":
        """One that also points each of these hashes, and its ref, to its new result."""
        return Scrubber(self._given, spills)

    def text(self, text: str) -> str:
        for old, new in self._replacements.items():
            text = text.replace(old, new)
        return text

    def state(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The caller's own keys hold data, where no field is a name."""
        cleaned = dict(values)
        for key, value in values.items():
            if key == "__start__" and isinstance(value, dict):
                cleaned[key] = self.state(value)
            elif key != "context_meter":
                cleaned[key] = self.value(value, is_data=not key.startswith(_RECORDS))
        return cleaned

    def metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value if key in _OF_LANGGRAPH else self.value(value) for key, value in metadata.items()}

    def value(self, value: Any, is_data: bool = False) -> Any:
        """A cleaned copy. In a call's arguments and in artifacts, which are data, no field is a name."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, int | float) and str(value) in self._given and is_data:
            return ERASED
        if isinstance(value, dict):
            return self._fields(value, is_data)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.value(item, is_data) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if isinstance(value, BaseException):
            return self.text(repr(value))
        if not (attributes := _attributes_of(value)):
            return value
        cleaned = copy.copy(value)
        for name, part in self._fields(attributes, is_data and not isinstance(value, BaseMessage)).items():
            object.__setattr__(cleaned, name, part)
        return cleaned

    def _fields(self, given: dict[Any, Any], is_data: bool) -> dict[Any, Any]:
        is_record = not is_data and not given.keys().isdisjoint({"type", "node", "to", "context_meter", "tool_call_id"})
        cleaned = {}
        for key, value in given.items():
            if key == SPILL and isinstance(value, dict):
                cleaned[key] = self._spills.get(value.get("hash", ""), value)
            elif is_record and (key in _NAMES or key in _BOOKKEEPING):
                cleaned[key] = value
            else:
                cleaned[self.value(key) if is_data else key] = self.value(value, is_data or key in ("args", "artifact"))
        return cleaned


def _spellings(text: str) -> list[str]:
    """As it is, and as JSON writes it once and twice over, as in a tool's result. The longest comes first."""
    forms = {text}
    for _ in range(2):
        forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (True, False)}
    return sorted(forms, key=len, reverse=True)


def _attributes_of(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {name: getattr(value, name) for name in ("node", "arg") if hasattr(value, "node") and hasattr(value, "arg")}


def messages_in(value: Any) -> Iterator[AnyMessage]:
    """Every message in a stored value, with the results that wait for the rest of their round."""
    if isinstance(value, BaseMessage):
        yield value  # type: ignore[misc]
    elif isinstance(value, dict) and "tool_call_id" in value and "additional_kwargs" in value:
        yield ToolMessage(**value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from messages_in(item)
    elif attributes := _attributes_of(value):
        yield from messages_in(attributes)
