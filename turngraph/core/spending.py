"""Spend limits. What a thread has spent is read from its events, which name the model and the tokens of every call."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cachetools import LRUCache, cached

from turngraph.core.thread import Run, ThreadState
from turngraph.errors import SettingsError, SpendLimitError
from turngraph.models.prices import PriceList
from turngraph.models.usage import Usage
from turngraph.settings import Settings
from turngraph.state.events import Event
from turngraph.storage import asides
from turngraph.storage.shelf import Shelf

SPENT = "spent"
_FORMAT = 1
_BOOKING = threading.Lock()
_PRICED_CALLS = 100_000
_OPEN_ROUNDS = 1000


def has_limit(settings: Settings) -> bool:
    return settings.max_turn_dollars is not None or settings.max_thread_dollars is not None


def require_price(settings: Settings, model: str) -> None:
    """A limit that could not count this model's calls would hold nothing back."""
    if has_limit(settings) and _dollars(settings, Usage(calls=1).for_event(model)) is None:
        raise SettingsError(
            f"a spend limit is set, but the model {model!r} has no known price. Give one in dollars for a million "
            f'tokens: Settings(prices={{{model!r}: {{"input": 3, "output": 15}}}})'
        )


def limit_reached(run: Run, thread: ThreadState, more: float = 0) -> tuple[str, str] | None:
    """The setting whose limit the thread has reached with `more` dollars added, and a sentence that says so."""
    settings = run.settings
    if not has_limit(settings):
        return None
    events = run.events()
    start = thread.meter.get("turn_events", 0)
    turn = more + dollars_of(settings, _usage_in(events[start:]))
    whole = turn + dollars_of(settings, _usage_in(events[:start]))
    if run.is_checkpointed:
        whole = max(whole, more + _booked(run.shelf, run.thread_id, run.setup.name))
    whole += dollars_of(settings, asides.usage_of(run.shelf, run.thread_id, run.setup.name))
    if settings.max_thread_dollars is not None and whole >= settings.max_thread_dollars:
        spent = f"this thread has cost ${whole:,.4g}, and its limit is ${settings.max_thread_dollars:,g}"
        return "max_thread_dollars", f"{spent}. Start a new thread, or raise max_thread_dollars."
    if settings.max_turn_dollars is not None and turn >= settings.max_turn_dollars:
        spent = f"this turn has cost ${turn:,.4g}, and its limit is ${settings.max_turn_dollars:,g}"
        return "max_turn_dollars", f"{spent}. Send another message to continue, or raise max_turn_dollars."
    return None


def book(settings: Settings, shelf: Shelf, thread_id: str, agent: str, event: Event) -> None:
    """Keep a total on the shelf too. A fork of the thread, or a subgraph that starts afresh, lacks earlier events."""
    if settings.max_thread_dollars is not None and (dollars := dollars_of(settings, _usage_in([event]))):
        with _BOOKING:
            total = {"version": _FORMAT, "dollars": _booked(shelf, thread_id, agent) + dollars}
            shelf.put(SPENT, thread_id, agent, json.dumps(total).encode())


def _booked(shelf: Shelf, thread_id: str, agent: str) -> float:
    return float(json.loads(shelf.get(SPENT, thread_id, agent) or "{}").get("dollars", 0))


class RoundSpending:
    """What the tools of one round spend on models of their own, as a sub-agent does. Its calls share it."""

    def __init__(self, run: Run, thread: ThreadState) -> None:
        self._run = run
        self._thread = thread
        self._usage: list[Mapping[str, Any]] = []

    def add(self, usage: Mapping[str, Any]) -> None:
        self._usage.append(usage)

    def allow_call(self, model: str) -> None:
        settings = self._run.settings
        require_price(settings, model)
        if reached := limit_reached(self._run, self._thread, dollars_of(settings, self._usage)):
            raise SpendLimitError(f"Stopped: {reached[1]}")


def _round_key(run: Run, thread: ThreadState) -> tuple[Any, ...]:
    last = thread.transcript[-1] if thread.transcript else None
    return id(run.setup), run.thread_id, last.id if last else None, len(run.events())


@cached(LRUCache(_OPEN_ROUNDS), key=_round_key, lock=threading.Lock())
def round_spending(run: Run, thread: ThreadState) -> RoundSpending:
    return RoundSpending(run, thread)


def _usage_in(events: Iterable[Event]) -> Iterator[Mapping[str, Any]]:
    for event in events:
        if event["type"] == "step":
            yield event
        elif event["type"] == "warning" and "usage" in event:
            yield event["usage"]
        elif event["type"] == "subagent":
            yield from event["usage"]
        elif (event["type"] == "compaction" or event["type"] == "summary") and event["summary"]:
            yield event["summary"]


def dollars_of(settings: Settings, usages: Iterable[Mapping[str, Any]]) -> float:
    """A model with no price was used before the limit was set, and counts as free."""
    return sum(_dollars(settings, usage) or 0 for usage in usages)


def _dollars(settings: Settings, usage: Mapping[str, Any]) -> float | None:
    model = usage.get("model", "")
    given = json.dumps(settings.prices[model]) if model in settings.prices else ""
    return _priced(model, given, Usage.from_event(usage), settings.cache_ttl == "1h")


@cached(LRUCache(_PRICED_CALLS), lock=threading.Lock())
def _priced(model: str, given: str, tokens: Usage, is_hourly: bool) -> float | None:
    """Each step adds up all the calls before it, so their prices are remembered."""
    return PriceList({model: json.loads(given)} if given else {}).dollars(model, tokens, is_hourly)
