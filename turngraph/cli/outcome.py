"""What `run --json` prints. It imports little, since even a mistake in the options is reported through it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any

import click

from turngraph.errors import SpendLimitError, TurngraphError

_STEP_TOKENS = ("prompt_tokens", "cached_tokens", "written_tokens", "output_tokens")
_SUMMARY_USAGE = ("calls", "prompt_tokens", "cached_tokens", "output_tokens")
_NO_WHOLE_ANSWER = ("output_cap", "refusal", "empty_reply")


class ModelError(TurngraphError):
    """The provider could not be reached, or refused the request."""


class StepBudgetError(TurngraphError):
    """The turn used all its steps before the model answered."""


class IncompleteAnswerError(TurngraphError):
    """The last reply was cut off, refused or empty."""


@dataclass
class RunOutcome:
    answer: str | None = None
    thread: str | None = None
    model: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    error: dict[str, str] | None = None

    @property
    def usage(self) -> dict[str, Any]:
        steps = [event for event in self.events if event["type"] == "step"]
        summaries = [event["summary"] for event in self.events if event.get("summary")]
        return {
            "steps": len(steps),
            **{name: sum(step[name] for step in steps) for name in _STEP_TOKENS},
            "summaries": {name: sum(summary[name] for summary in summaries) for name in _SUMMARY_USAGE},
        }

    def refuse_unless_whole(self) -> None:
        """What happened after the last step tells whether its reply is a whole answer."""
        advice = f"continue with --thread {self.thread}"
        for event in takewhile(lambda event: event["type"] != "step", reversed(self.events)):
            if event["type"] == "step_budget":
                raise StepBudgetError(f"the step budget ran out; {advice}")
            if event["type"] == "spend_limit":
                raise SpendLimitError(event["message"])
            if event.get("reason") in _NO_WHOLE_ANSWER:
                raise IncompleteAnswerError(f"{event['message']}; {advice}")
        if not (self.answer or "").strip():
            raise IncompleteAnswerError(f"the model gave no answer; {advice}")

    @contextmanager
    def printed(self) -> Iterator[None]:
        """However the work ends, print one line of ASCII, which survives any encoding and holds no live escape code."""
        try:
            yield
        except BaseException as error:
            message = error.format_message() if isinstance(error, click.ClickException) else str(error)
            self.answer = None
            self.error = {"type": _type_of(error), "message": " ".join(message.split()) or "stopped"}
            raise
        finally:
            click.echo(json.dumps({**asdict(self), "usage": self.usage}, default=str))


def _type_of(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted"
    return "UsageError" if isinstance(error, click.UsageError) else type(error).__name__


class CommandWithJson(click.Command):
    """A command that answers in JSON, when asked to, even if its options cannot be parsed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_json = "--json" in args[: args.index("--") if "--" in args else None]
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            with RunOutcome().printed() if wants_json else nullcontext():
                raise
