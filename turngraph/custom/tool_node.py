"""The tool node of a hand-written graph: it runs a round, holds it to budget, and delivers steering."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AnyMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.func import task
from langgraph.runtime import Runtime
from langgraph.types import Command

from turngraph.core.effects import Effect, Steps, run_async, run_sync
from turngraph.core.results import budget_round, steering
from turngraph.core.thread import Setup
from turngraph.errors import SettingsError
from turngraph.runtime.calls import ToolCaller
from turngraph.runtime.invocation import Invocation, RunScope
from turngraph.runtime.private import RunnableCallable, read_channels
from turngraph.runtime.races import refuse_if_overtaken
from turngraph.runtime.run import Opened, open_run, thread_of
from turngraph.state.messages import calls_of, with_ids
from turngraph.state.staging import open_round

_KEYS = ["messages", "cached_prompt", "compaction", "context_events", "context_meter", "context_run"]
_UNDECLARED = (
    "the state has no key 'compaction', and LangGraph would silently drop what turngraph writes. Annotate the model's "
    "node, and pass it the whole state:\n\n    def agent(state: ContextModelState):\n        return model.invoke(state)"
)


def as_read(state: Any) -> dict[str, Any]:
    """A node's state as a dict, whichever kind of class the graph uses, with an id for each message."""
    values = dict(state if isinstance(state, Mapping) else getattr(state, "__dict__", {}))
    if "compaction" not in values:
        raise SettingsError(_UNDECLARED)
    messages = values.get("messages") or []
    has_ids = all(getattr(message, "id", None) for message in messages)
    return {**values, "messages": messages if has_ids else with_ids(list(messages))}


class ContextToolNode:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._caller = ToolCaller(list(setup.toolbox.core.values()), ())

    def runnable(self) -> RunnableCallable:
        return RunnableCallable(self.call, self.acall, name="tools", trace=False)

    def call(self, state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return run_sync(self._round(state, config, runtime))

    async def acall(self, state: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        return await run_async(self._round(state, config, runtime))

    def _round(self, seen: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Steps[Any]:
        """The node has the graph's own schema, so our keys are read from the channels."""
        try:
            stored = as_read(read_channels(config, _KEYS))
        except KeyError:
            raise SettingsError(_UNDECLARED) from None
        scope = stored.get("context_run")
        call = Invocation(self.setup, config, runtime, scope if isinstance(scope, RunScope) else RunScope())
        started = time.time()
        opened = open_run(call, stored)
        reply, waiting = open_round(stored["messages"])
        calls = [calls_of(reply)[index] for index in waiting] if reply else []
        outputs = yield from opened.journal.keeping_failures(lambda: self._outputs(opened, calls, seen))
        refuse_if_overtaken(call, started)
        messages, commands = _split(outputs)
        thread = thread_of(opened.state)
        ids = {each["id"] for each in calls}
        results = [message for message in messages if isinstance(message, ToolMessage) and message.tool_call_id in ids]
        others = [message for message in messages if not any(message is result for result in results)]
        said = steering(opened.run, thread, follows_round=True)
        update = opened.journal.added_to({"messages": [*budget_round(opened.run, thread, results), *said, *others]})
        return [Command(update=update), *commands] if commands else update

    def _outputs(self, opened: Opened, calls: list[ToolCall], seen: Any) -> Steps[list[Any]]:
        """Each of several calls is a checkpointed task, so that an approval or a crash never reruns its siblings."""

        def steps(call: ToolCall) -> Steps[Any]:
            return self._caller.run(opened.run, opened.state, call, seen, get_config())

        if len(calls) == 1:
            return [(yield from steps(calls[0]))]

        @task
        def tool_call(call: ToolCall) -> Any:
            return run_sync(steps(call))

        async def atool_call(call: ToolCall) -> Any:
            return await run_async(steps(call))

        def every() -> list[Any]:
            futures = list(map(tool_call, calls))
            for future in futures:  # A call that pauses must not end the node while its siblings run.
                future.exception()
            return [future.result() for future in futures]

        async def aevery() -> list[Any]:
            # A task is known by its name, which must be the same if a sync caller resumes the round.
            start: Any = task(name="tool_call")(cast(Any, atool_call))
            outputs = await asyncio.gather(*map(start, calls), return_exceptions=True)
            if error := next((output for output in outputs if isinstance(output, BaseException)), None):
                raise error
            return outputs

        outputs: list[Any] = yield Effect(every, aevery)
        return outputs


def _split(outputs: list[Any]) -> tuple[list[AnyMessage], list[Command[Any]]]:
    """The messages that the calls returned, and their commands without those."""
    messages: list[AnyMessage] = []
    commands: list[Command[Any]] = []
    for item in (item for output in outputs for item in (output if isinstance(output, list) else [output])):
        if not isinstance(item, Command):
            messages.append(item)
        elif item.graph == Command.PARENT or not isinstance(item.update, dict):
            commands.append(item)
        else:
            messages += item.update.get("messages", [])
            commands.append(
                replace(item, update={key: value for key, value in item.update.items() if key != "messages"})
            )
    for message in messages:
        message.id = message.id or str(uuid.uuid4())
    return messages, commands
