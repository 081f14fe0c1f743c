"""Showing a turn as it runs. The answer goes to standard output, and everything else to standard error."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click
from langchain.agents.middleware.human_in_the_loop import ActionRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from rich.text import Text

from turngraph.cli.outcome import RunOutcome
from turngraph.compression.actions import action_of
from turngraph.compression.text import one_line
from turngraph.printable import printable
from turngraph.report.wording import notice_text
from turngraph.state.events import CompactionEvent, StepEvent
from turngraph.state.messages import as_json, calls_of, media_of, text_of

STREAM_MODES = ["messages", "custom", "updates"]
RESULT_LINES = 4
_CALL_CHARS = 100
_EXIT_CODE = re.compile(r"\[exit code (-?\d+).*\]")


def status_line(step: StepEvent) -> str:
    tokens = step["prompt_tokens"]
    window = step["window"]
    cached = step["cached_tokens"]
    return f"context {tokens:,}/{window:,} ({tokens / window:.0%}) · cached {cached:,} ({cached / max(tokens, 1):.0%})"


def compaction_line(event: CompactionEvent) -> str:
    if not event["changed"]:
        return f"not compacted: {event['note']}"
    return (
        f"compacted ({event['trigger']}): {event['tokens_before']:,} → {event['tokens_after']:,} tokens, "
        f"{event['messages_before']} → {event['messages_after']} messages; "
        f"{event['note'] or ', '.join(event['stages'])}"
    )


def call_line(call: ToolCall) -> str:
    return f"{call['name']} {one_line(action_of(call).target or as_json(call['args']), _CALL_CHARS)}"


def shown_action(action: ActionRequest) -> str:
    """A call that waits for approval, with nothing left out."""
    name = action["name"]
    arguments = action["args"]
    if name == "terminal":
        return f"$ {arguments.get('command')}"
    if name not in ("write_file", "edit_file"):
        return f"{name} {as_json(arguments)}\n{action.get('description', '')}"
    removed = str(arguments.get("old_text", "")).splitlines()
    added = str(arguments.get("content" if name == "write_file" else "new_text", "")).splitlines()
    changes = [*(f"- {line}" for line in removed), *(f"+ {line}" for line in added)]
    return "\n".join([f"{name} {arguments.get('path')}", *changes])


def result_lines(result: ToolMessage) -> Iterator[tuple[str, str | None]]:
    """The start of a tool's output, as lines with their colours. A failed command's exit code is shown too."""
    lines = [line for line in text_of(result).replace("\r\n", "\n").split("\n") if line.strip()]
    ending = _EXIT_CODE.fullmatch(lines[-1]) if lines and result.name == "terminal" else None
    lines = lines[:-1] if ending else lines
    for line in lines[:RESULT_LINES] or ["(an attachment)" if media_of(result) else "(no output)"]:
        yield line, "red" if result.status == "error" else None
    if (more := len(lines) - RESULT_LINES) > 0:
        yield f"… {more:,} more {'line' if more == 1 else 'lines'}", None
    if ending and ending[1] != "0":
        yield ending[0], "red"


def _one_row(text: str) -> str:
    columns = max(shutil.get_terminal_size().columns - 1, 20)
    row = Text(printable(text[: columns * 4]).expandtabs(4))
    row.truncate(columns, overflow="ellipsis")
    return row.plain


def _notice(event: Mapping[str, Any]) -> tuple[str, str | None]:
    """Yellow is for what may need the user's attention. Routine work is dim, and a compaction's wait has its colour."""
    if event["type"] == "summary":
        usage = event.get("summary")
        cost = f" ({usage['prompt_tokens']:,} tokens in, {usage['output_tokens']:,} out)" if usage else ""
        return event["message"] + cost, "magenta" if event["reason"] == "waiting" else None
    if event["type"] == "recall":
        return f"{event['message']} from earlier in the thread", None
    return notice_text(event), "yellow"


class Writer:
    """How the model's text reaches standard output. This base writes nothing, as `--json` needs."""

    def add(self, text: str) -> None:
        """Take the next piece of a reply."""

    def pause(self) -> None:
        """End the line on screen, because something else is about to be printed."""

    def finish(self) -> None:
        """The reply is complete."""

    def abandon(self) -> None:
        """The reply broke off. If it is retried, it starts again."""


class PlainText(Writer):
    """A terminal gets the text as it comes. A pipe gets whole replies, so that a retry leaves no fragment in it."""

    def __init__(self) -> None:
        self._pending: list[str] = []
        self._is_line_open = False

    def add(self, text: str) -> None:
        if sys.stdout.isatty():
            self._write(text)
        else:
            self._pending.append(text)

    def pause(self) -> None:
        if self._is_line_open:
            self._write("\n")

    def finish(self) -> None:
        self._write("".join(self._pending))
        self.abandon()

    def abandon(self) -> None:
        self._pending.clear()
        self.pause()

    def _write(self, text: str) -> None:
        if text:
            self._is_line_open = not text.endswith("\n")
            sys.stdout.write(printable(text))
            sys.stdout.flush()


class Display:
    def __init__(self, is_demo: bool = False, shows_results: bool = False, outcome: RunOutcome | None = None) -> None:
        self.is_demo = is_demo
        """Every step is shown, and the notes are the output."""
        self.shows_results = shows_results
        self.outcome = outcome
        """Where the answer, the calls and the events are also recorded."""
        self.writer: Writer = PlainText()
        self.status = ""
        self._has_heard = False
        self._round: list[ToolCall] = []
        self._held = ""
        """The warning about an unknown window, kept until the endpoint has shown that it is there at all."""

    def show(self, mode: str, chunk: Any) -> None:
        if mode == "messages":
            if isinstance(chunk[0], AIMessage) and chunk[1].get("langgraph_node") == "call_model":
                self._has_heard = True
                self.writer.add(chunk[0].text)
        elif mode == "custom":
            if isinstance(chunk, dict) and "agent" in chunk and "type" in chunk:
                self._event(chunk)
        else:
            for node in ("call_model", "budget_results"):
                for message in (chunk.get(node) or {}).get("messages", ()):
                    if isinstance(message, AIMessage):
                        self._reply(message)
                    elif isinstance(message, ToolMessage):
                        self._result(message)

    def note(self, text: str, colour: str | None = None) -> None:
        self.writer.pause()
        click.secho(printable(text), file=sys.stdout if self.is_demo else sys.stderr, fg=colour, dim=colour is None)

    def _reply(self, message: AIMessage) -> None:
        self.writer.finish()
        self._has_heard = True
        self._round = list(calls_of(message))
        for call in self._round:
            self.note(f"→ {call_line(call)}", "cyan")
        if self.outcome and not self._round:
            self.outcome.answer = str(message.text)

    def _result(self, result: ToolMessage) -> None:
        if (call := next((call for call in self._round if call["id"] == result.tool_call_id), None)) is None:
            return
        if self.outcome:
            record = {"name": call["name"], "args": call["args"], "status": result.status, "result": text_of(result)}
            self.outcome.tool_calls.append(record)
        if self.shows_results:
            if len(self._round) > 1:
                self.note(_one_row(f"← {call_line(call)}"), "cyan")
            for line, colour in result_lines(result):
                self.note(_one_row(f"  │ {line}"), colour)

    def _event(self, event: Any) -> None:
        kind = event["type"]
        reason = event.get("reason")
        if self.outcome:
            self.outcome.events.append(event)
        if kind in ("retry", "model_error"):
            self.writer.abandon()
        if kind == "step":
            self._step(event)
        elif kind == "compaction":
            self.note(compaction_line(event), "magenta")
        elif kind in ("step_budget", "spend_limit"):
            return  # The turn's last message says so.
        elif reason == "default_window":
            self._held = notice_text(event)
        elif kind == "model_error" or (kind == "retry" and reason == "network" and not self._has_heard):
            return  # a dead endpoint, like any error, ends in one line of its own
        elif kind == "spill" or "message" in event:
            self.note(*_notice(event))

    def _step(self, event: StepEvent) -> None:
        self.status = status_line(event)
        if sys.stdout.isatty():  # On a screen, the notes that follow a step belong below its text.
            self.writer.finish()
        if self._held:
            self.note(self._held, "yellow")
            self._held = ""
        if self.is_demo:
            miss = f" · miss: {event['miss']}" if event["miss"] else ""
            self.note(f"step {event['step']}: {self.status}{miss}")
