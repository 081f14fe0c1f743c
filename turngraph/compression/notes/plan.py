"""The agent's to-do list and its written plan as they now stand, from replaying the calls that made them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from turngraph.compression.actions import Exchange
from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.roles import first_text, words_in_name
from turngraph.compression.text import TEXT, one_line
from turngraph.models.tokens import count_text
from turngraph.state.messages import text_of

_TEXT = ("subject", "title", "content", "step", "text", "task", "todo", "name", "description")
_ID = ("taskid", "todoid", "itemid", "stepid", "id", "number")
_STATED_ID = re.compile(r"""(?:#|\bid["']?[:=]? ?["']?|\b(?:task|todo|item) (?=\d))([\w-]{1,64})""", re.IGNORECASE)
_ADDS = {"create", "add", "new", "append"}
_REMOVES = {"delete", "remove", "deleted"}
_FINISHES = {"complete", "completed", "done", "finish", "finished", "close", "closed", "cancelled", "canceled"}
_LOOKS = {"get", "list", "read", "view", "show", "search", "output"}
_ITEM_CHARS = (2000, 200, 60)


@dataclass
class Item:
    text: str
    status: str = "pending"
    details: str = ""

    @property
    def is_open(self) -> bool:
        return self.status.lower() not in _FINISHES


@dataclass
class Plan:
    items: dict[str, Item] = field(default_factory=dict)
    """By id. One that the tool gave no id has its position after a space, and is shown without it."""
    listed_by: list[Exchange] = field(default_factory=list)
    written_by: Exchange | None = None

    def take(self, exchange: Exchange) -> None:
        arguments = exchange.action.call["args"]
        job = first_text(arguments, ("command", "action", "operation")) or ""
        verbs = {*words_in_name(exchange.action.call["name"]), *words_in_name(job)}
        listed = next((value for value in arguments.values() if _is_list(value, len(arguments))), None)
        if isinstance(text := arguments.get("plan"), str) and text.strip():
            self.written_by = exchange
        elif listed is not None and not _id_in(arguments) and not first_text(arguments, ("subject", "title")):
            if not (verbs & _ADDS or arguments.get("merge")):
                self.items = {}
                self.listed_by = []
            for entry in listed:
                self._put(entry if isinstance(entry, dict) else {"text": entry}, exchange, set())
        elif verbs & _ADDS:
            stated = _STATED_ID.search(text_of(exchange.result)[:500])
            self._put({"id": stated[1] if stated else str(len(self.items) + 1), **arguments}, exchange, set())
        elif _id_in(arguments) in self.items and not verbs & _LOOKS:
            self._put(arguments, exchange, verbs)

    def _put(self, fields: Mapping[str, Any], exchange: Exchange, verbs: set[str]) -> None:
        key = _id_in(fields) or f" {len(self.items)}"
        details = first_text(fields, ("description", "notes")) or ""
        known = self.items.get(key)
        text = first_text(fields, _TEXT[:-1] if known else _TEXT) or (known.text if known else "")
        is_ticked = verbs & _FINISHES or any(fields.get(name) is True for name in _FINISHES)
        status = first_text(fields, ("status", "state")) or ("completed" if is_ticked else known and known.status)
        if verbs & _REMOVES or status in _REMOVES:
            self.items.pop(key, None)
        elif text:
            details = "" if details == text else details or (known.details if known else "")
            self.items[key] = Item(text, status or "pending", details)
        self.listed_by.append(exchange)


def _is_list(value: Any, arguments: int) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict | str) for v in value) and bool(value or arguments == 1)


def _id_in(fields: Mapping[str, Any]) -> str | None:
    found = first_text({key: str(value) if type(value) is int else value for key, value in fields.items()}, _ID)
    return found and found.lstrip("#")


def write(sources: Sources, tokens: int) -> str:
    """What is still open of the plan, and no longer whole in the view. The list has first claim on the budget."""
    plan = Plan()
    for exchange in sources.exchanges:
        if exchange.action.kind == "plan" and not exchange.failed:
            plan.take(exchange)
    is_finished = bool(plan.items) and not any(item.is_open for item in plan.items.values())
    parts = []
    if plan.items and not is_finished and not all(sources.is_visible(each.call_index) for each in plan.listed_by):
        turn = sources.turns[plan.listed_by[-1].call_index]
        parts.append(f"{TEXT['list_note'].format(turn=turn)}\n{_listed(plan.items, tokens)}")
        tokens -= count_text(parts[0])
    if (source := plan.written_by) and tokens > 0 and not sources.is_visible(source.call_index):
        was_carried_out = is_finished and plan.listed_by[-1].call_index > source.call_index
        if not was_carried_out:
            parts.insert(0, sources.quoted(TEXT["plan_note"], source.action.call["args"]["plan"], source, tokens))
    return "\n\n".join(parts)


def _listed(items: Mapping[str, Item], budget: int) -> str:
    """Details go first, then the ends of long items, then finished items, and then the last open ones."""

    def line(key: str, item: Item, chars: int) -> str:
        details = f": {item.details}" if item.details and item.is_open and chars == _ITEM_CHARS[0] else ""
        label = "" if key.startswith(" ") else f"#{key} "
        return f"- [{one_line(item.status, 30)}] {label}{one_line(item.text + details, chars)}"

    for chars in _ITEM_CHARS:
        lines = [line(key, item, chars) for key, item in items.items() if item.is_open or chars > _ITEM_CHARS[-1]]
        if sum(count_text(line) + 1 for line in lines) <= budget:
            break
    kept = [line for line in lines if (budget := budget - count_text(line) - 1) >= 0]
    if len(kept) < len(items):
        kept.append(TEXT["items_left_out"].format(count=len(items) - len(kept)))
    return "\n".join(kept)


NOTE = Note("current-plan", share_of_room(0.06), write, is_rewritten_on_prune=True)
