"""What a request has forgotten, judged by what the recorded agent went on to use.

A replay and the referee in `benchmarks/` both score with this, so their figures mean the same.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ahocorasick_rs import BytesAhoCorasick
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from turngraph.state.memo import per_message
from turngraph.state.messages import calls_of, strings_in, text_of

KINDS = ("names", "lines", "asks", "plan")
MIN_LINE_CHARS = 30
ASK_CHARS = 200
_REMEMBERED_MESSAGES = 20_000
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./@-]{4,}[A-Za-z0-9_]")
_NOT_PLAIN_ENGLISH = re.compile(r"[0-9_/.@]|[a-z][A-Z]")
_TASK_NUMBER = re.compile(r"#(\d+)")


@dataclass(frozen=True)
class Tally:
    """How many things of one kind were needed, summed over steps, and how many of them were not in the request."""

    lost: int = 0
    needed: int = 0

    @property
    def share(self) -> float:
        return self.lost / self.needed if self.needed else 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.lost + other.lost, self.needed + other.needed)

    def __str__(self) -> str:
        """A dash if nothing of this kind was needed, which says less than 0% would."""
        if not self.needed:
            return "-"
        return f"{self.share:.2%}" if self.lost else "0%"


@dataclass(frozen=True)
class Loss:
    names: Tally = Tally()
    """Paths, ids and symbols that a tool call took from earlier history."""
    lines: Tally = Tally()
    """Whole lines of 30 characters or more that a tool call took from it, such as the old text of an edit."""
    asks: Tally = Tally()
    """The user's messages so far, by their first 200 characters."""
    plan: Tally = Tally()
    """The open items of the agent's own to-do list."""
    task: Tally = Tally()
    """The latest of the user's messages."""

    @property
    def share(self) -> float:
        """The mean of the shares lost of names, lines, asks and plan, without the kinds that no step needed."""
        shares = [tally.share for kind in KINDS if (tally := getattr(self, kind)).needed]
        return sum(shares) / max(len(shares), 1)

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(**{kind: tally + vars(other)[kind] for kind, tally in vars(self).items()})


class Forgotten(NamedTuple):
    """One thing that a step needed and was not sent."""

    step: int
    """Counted from 1."""
    kind: str
    text: str


class Needs(NamedTuple):
    """The text that one step's request should hold."""

    names: Sequence[str]
    lines: Sequence[str]
    asks: Sequence[str]
    plan: Sequence[str]
    task: Sequence[str]

    def missing_from(self, request: Container[str]) -> "Needs":
        """`request` is its text, or the set of what a `Finder` found in it."""
        return Needs(*([text for text in kind if text not in request] for kind in self))

    def loss(self, missing: "Needs") -> Loss:
        return Loss(*(Tally(len(lost), len(needed)) for lost, needed in zip(missing, self, strict=True)))


class Finder:
    """Finds which of many texts some messages hold, in one pass over each message."""

    def __init__(self, texts: Iterable[str]) -> None:
        wanted = list(set(texts) - {""})
        automaton = BytesAhoCorasick([text.encode(errors="surrogatepass") for text in wanted])

        @lru_cache(_REMEMBERED_MESSAGES)
        def found_in(text: str) -> set[str]:
            matches = automaton.find_matches_as_indexes(text.encode(errors="surrogatepass"), overlapping=True)
            return {wanted[index] for index, _, _ in matches}

        self.in_text = found_in

    def in_messages(self, messages: Iterable[AnyMessage]) -> set[str]:
        return {""}.union(*(self.in_text(_readable(message)) for message in messages))


def names_in(text: str) -> list[str]:
    """Paths, ids and symbols: what a model cannot guess."""
    return [word for word in _WORD.findall(text) if _NOT_PLAIN_ENGLISH.search(word)]


def readable(messages: Iterable[AnyMessage]) -> str:
    """The text of the messages, and the strings in the arguments of their calls."""
    return "\n".join(map(_readable, messages))


@per_message
def _readable(message: AnyMessage) -> str:
    return f"{text_of(message)}\n{_arguments_of(message)}"


def _arguments_of(message: AnyMessage) -> str:
    return "\n".join(text for call in calls_of(message) for text in strings_in(call["args"]))


def needs_of(messages: Sequence[AnyMessage], system: str) -> list[Needs]:
    """One for each reply. What the system prompt holds is never needed from the history."""
    used = [_used_by(message) for message in messages]
    finder = Finder(text for names, lines in used for text in (*names, *lines))
    in_system = finder.in_text(system)
    known: set[str] = set()
    needs = []
    plans = _open_items(messages)
    asks: tuple[str, ...] = ()
    for message, kinds in zip(messages, used, strict=True):
        if isinstance(message, HumanMessage):
            asks += (text_of(message).strip()[:ASK_CHARS],)
        elif isinstance(message, AIMessage):
            names, lines = ([text for text in dict.fromkeys(kind) if text in known] for kind in kinds)
            needs.append(Needs(names, lines, asks, next(plans), asks[-1:]))
        known |= finder.in_messages([message]) - in_system
    return needs


def _used_by(message: AnyMessage) -> tuple[list[str], list[str]]:
    """The names and the long lines in the arguments of its calls."""
    arguments = _arguments_of(message)
    return names_in(arguments), [line for line in map(str.strip, arguments.splitlines()) if len(line) >= MIN_LINE_CHARS]


def _open_items(messages: Sequence[AnyMessage]) -> Iterator[list[str]]:
    """Before each reply, the items not yet done on a list that is kept with Claude Code's tools.

    It shares no code with the plan that a compaction keeps, so a fault there shows here as a loss.
    """
    results = {message.tool_call_id: text_of(message) for message in messages if isinstance(message, ToolMessage)}
    items: dict[str, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            yield [item for item in items.values() if isinstance(item, str)]
        for call in calls_of(message):
            name = call["name"]
            arguments = call["args"]
            if name == "TodoWrite" and isinstance(todos := arguments.get("todos"), list):
                left = (todo for todo in todos if isinstance(todo, dict) and todo.get("status") != "completed")
                items = {str(todo.get("content")): todo.get("content") for todo in left}
            elif name == "TaskCreate" and (number := _TASK_NUMBER.search(results.get(call["id"] or "", ""))):
                items[number[1]] = arguments.get("subject")
            elif name == "TaskUpdate" and arguments.get("status") in ("completed", "deleted"):
                items.pop(str(arguments.get("taskId")), None)
