"""A recording rearranged as the tool loop that can play it: a request, rounds of calls, an answer, and again."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage

from turngraph.compression.redaction import redact_secrets
from turngraph.compression.text import TEXT
from turngraph.core.thread import Setup
from turngraph.replay.scoring import Finder, Needs, needs_of, readable
from turngraph.state.messages import PINNED, SPILL, calls_of, is_pinned, is_steering, legal_tool_name, media_of, text_of
from turngraph.tools.history import read_result, recall

_OURS = (read_result.name, recall.name)


@dataclass
class Script:
    system: str
    notes: list[str]
    """Sentences that say what of the recording is not played."""
    messages: list[AnyMessage] = field(default_factory=list)
    """Requests and replies. The results are in `results`, by call id."""
    results: dict[str, ToolMessage] = field(default_factory=dict)
    steering: dict[int, list[str]] = field(default_factory=dict)
    """What the user said while a reply's calls ran, by the index of that reply."""
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The definitions of the recorded tools, by name, where they are known."""
    paged: set[str] = field(default_factory=set)
    """The tools that keep their own output within the budget, and so are never spilled."""

    @property
    def tool_names(self) -> list[str]:
        return sorted({*self.functions, *(result.name or "" for result in self.results.values())} - {*_OURS})

    def history(self) -> list[AnyMessage]:
        """Every message in its order."""
        history: list[AnyMessage] = []
        steering = (self.steering.get(index, ()) for index in count())
        for message in self.messages:
            history.append(message)
            if isinstance(message, AIMessage):
                history += [self.results[call["id"] or ""] for call in message.tool_calls]
                history += map(HumanMessage, next(steering))
        return history

    @property
    def replies(self) -> list[AIMessage]:
        return [message for message in self.messages if isinstance(message, AIMessage)]

    def until(self, steps: int) -> "Script":
        """The same script, ended after so many replies."""
        replies = [index for index, message in enumerate(self.messages) if isinstance(message, AIMessage)]
        steering = {index: texts for index, texts in self.steering.items() if index < steps}
        start = replace(self, messages=self.messages[: replies[steps - 1] + 1], steering=steering)
        start.end_turn()
        return start

    def add_request(self, pieces: Sequence[AnyMessage]) -> None:
        if all(map(is_steering, pieces)) and self.messages and calls_of(self.messages[-1]):
            self.steering.setdefault(len(self.replies) - 1, []).extend(map(text_of, pieces))
            return
        self.end_turn()
        text = "\n\n".join(map(text_of, pieces))
        media = [block for piece in pieces for block in media_of(piece)]
        content = [{"type": "text", "text": text}, *media] if media else text
        marks = {PINNED: True} if any(map(is_pinned, pieces)) else {}
        self.messages.append(HumanMessage(content, additional_kwargs=marks))

    def end_turn(self) -> None:
        if self.messages and (not isinstance(last := self.messages[-1], AIMessage) or last.tool_calls):
            self.messages.append(AIMessage(TEXT["no_reply"]))

    def add_reply(self, pieces: Sequence[AnyMessage]) -> dict[str | None, deque[str]]:
        """Returns the new ids of the calls, by their recorded ones, which some models use more than once."""
        if not self.messages:
            self.messages.append(HumanMessage(TEXT["carry_on"]))
        calls = []
        new_ids: dict[str | None, deque[str]] = {}
        for call in (call for piece in pieces if isinstance(piece, AIMessage) for call in piece.tool_calls):
            call_id = f"call_{len(self.results)}"
            name = f"{call['name']}_recorded" if call["name"] in _OURS else legal_tool_name(call["name"])
            self.results[call_id] = ToolMessage(TEXT["unanswered"], tool_call_id=call_id, name=name)
            calls.append(ToolCall(name=name, args=call["args"], id=call_id))
            new_ids.setdefault(call["id"], deque()).append(call_id)
        self.messages.append(AIMessage("\n\n".join(filter(None, map(text_of, pieces))), tool_calls=calls))
        return new_ids


@dataclass(frozen=True)
class Log:
    """A script with what is known about it, which is worked out once however often it is played."""

    title: str
    script: Script
    setup: Setup | None = None
    """For a thread of our own, the agent that ran it."""
    window: int | None = None
    model: str = ""
    """For a thread, the model that answered last, at whose prices it is played."""

    @property
    def steps(self) -> int:
        return len(self.script.replies)

    @cached_property
    def needs(self) -> list[Needs]:
        return needs_of(self.script.history(), self.script.system)

    @cached_property
    def finder(self) -> Finder:
        texts = set(self.needs[-1].asks)
        texts.update(text for step in self.needs for text in (*step.names, *step.lines, *step.plan))
        return Finder(texts)

    @cached_property
    def free_of_secrets(self) -> set[str]:
        """The needed texts that are left after redaction. A secret is often known only by the text around it."""
        redact = self.setup.redactor if self.setup else redact_secrets
        return set().union(*(self.finder.in_text(redact(readable([one]))) for one in self.script.history()))


def script_of(messages: Sequence[AnyMessage], notes: Sequence[str]) -> Script:
    system = "\n\n".join(text_of(message) for message in messages if isinstance(message, SystemMessage))
    script = Script(system, list(notes))
    orphans = 0
    waiting: dict[str | None, deque[str]] = {}
    for pieces, results in _groups(messages):
        if pieces and isinstance(pieces[0], AIMessage):
            waiting |= script.add_reply(pieces)
        elif pieces:
            script.add_request(pieces)
        for result in results:
            if ids := waiting.get(result.tool_call_id):
                call_id = ids.popleft()
                marks = {k: v for k, v in result.additional_kwargs.items() if k != SPILL}
                recorded = {"content": result.content, "status": result.status, "additional_kwargs": marks}
                script.results[call_id] = script.results[call_id].model_copy(update=recorded)
            else:
                orphans += 1
    script.end_turn()
    if orphans:
        script.notes.append(f"{orphans:,} tool results answer no recorded call, and were left out.")
    return script


def _groups(messages: Sequence[AnyMessage]) -> Iterator[tuple[list[AnyMessage], list[ToolMessage]]]:
    """The pieces of each request or reply, with the results that follow. Logs split one reply over several entries."""
    pieces: list[AnyMessage] = []
    results: list[ToolMessage] = []
    has_calls = False
    for message in messages:
        if isinstance(message, ToolMessage):
            results.append(message)
        elif not isinstance(message, SystemMessage):
            # A tool may finish while the reply that called it is still arriving. The pieces then share an id.
            is_next_step = has_calls and results and not (message.id and message.id == pieces[-1].id)
            if not pieces or message.type != pieces[-1].type or is_next_step:
                yield pieces, results
                pieces = []
                results = []
                has_calls = False
            pieces.append(message)
            has_calls = has_calls or bool(isinstance(message, AIMessage) and message.tool_calls)
    yield pieces, results
