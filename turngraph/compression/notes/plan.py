"""The agent's to-do list and its written plan as they now stand, from replaying the calls that made them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from turngraph.compression.actions import Exchange
from turngraph.compression.roles import first_text, words_in_name
from turngraph.compression.text import TEXT, abridge, one_line
from turngraph.models.tokens import count_text
from turngraph.state.messages import text_of
from turngraph.state.tool_names import ToolNames

_TEXT = ("subject", "title", "content", "step", "text", "task", "todo", "name", "description")
_ID = ("taskid", "todoid", "itemid", "stepid", "id", "number")
_STATED_ID = re.compile(r"""(?:#|\bid["']?[:=]? ?["']?|\b(?:task|todo|item) (?=\d))([\w-]{1,64})""", re.IGNORECASE)
_ADDS, _REMOVES = {"create", "add", "new", "append"}, {"delete", "remove", "deleted"}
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
    written: str = ""
    written_by: Exchange | None = None

    def take(self, exchange: Exchange) -> None:
        arguments = exchange.action.call["args"]
        job = first_text(arguments, ("command", "action", "operation")) or ""
        verbs = {*words_in_name(exchange.action.call["name"]), *words_in_name(job)}
        listed = next((value for value in arguments.values() if _is_list(value, len(arguments))), None)
        if isinstance(text := arguments.get("plan"), str) and text.strip():
            self.written, self.written_by = text, exchange
        elif listed is not None and not _id_in(arguments) and not first_text(arguments, ("subject", "title")):
            if not (verbs & _ADDS or arguments.get("merge")):
                self.items, self.listed_by = {}, []
            for entry in listed:
                self._put(entry if isinstance(entry, dict) else {"text": entry}, exchange, set())
        elif verbs & _ADDS:
            stated = _STATED_ID.search(text_of(exchange.result)[:500])
            self._put({"id": stated[1] if stated else str(len(self.items) + 1), **arguments}, exchange, set())
        elif _id_in(arguments) in self.items and not verbs & _LOOKS:
            self._put(arguments, exchange, verbs)

    def _put(self, fields: Mapping[str, Any], exchange: Exchange, verbs: set[str]) -> None:
        key, details = _id_in(fields) or f" {len(self.items)}", first_text(fields, ("description", "notes")) or ""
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


def plan_of(exchanges: Iterable[Exchange]) -> Plan:
    plan = Plan()
    for exchange in exchanges:
        if exchange.action.kind == "plan" and not exchange.failed:
            plan.take(exchange)
    return plan


def plan_text(
    plan: Plan, is_visible: Callable[[int], bool], call_ref: Callable[[Exchange], str], budget: int, names: ToolNames
) -> str:
    """What of the plan is no longer whole in the view. The list has first claim on the budget."""
    is_list_visible = all(is_visible(exchange.call_index) for exchange in plan.listed_by)
    listed = "" if is_list_visible or not budget else _listed(plan.items, budget)
    source, budget = plan.written_by, budget - count_text(listed)
    if source is None or is_visible(source.call_index) or budget <= 0:
        return listed
    return "\n\n".join(filter(None, [abridge(plan.written, budget, call_ref(source), names), listed]))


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
    return "\n".join([*kept, *[TEXT["items_left_out"].format(count=len(items) - len(kept))] * (len(kept) < len(items))])
