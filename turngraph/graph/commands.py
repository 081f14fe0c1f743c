"""What a tool or a hook reads of the graph's state, and what becomes of the messages and commands that it returns."""

import copy
import dataclasses
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langgraph.channels.base import BaseChannel
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command
from pydantic import BaseModel

from turngraph.runtime.channels import PARENT_GOTO
from turngraph.runtime.invocation import Parent, RunScope
from turngraph.runtime.outputs import is_edit
from turngraph.runtime.private import SCOPE_KEY, read_channels
from turngraph.state.messages import FROM_TOOL
from turngraph.state.staging import open_round, staged

_STREAMED = "finished_result"
"""No key of the state. LangGraph streams any message in a node's output, so the result does not wait for its round."""


def parent_of_run() -> Parent | None:
    """The graph that this agent is embedded in, if there is one."""
    scope: RunScope | None = get_config()["configurable"].get(SCOPE_KEY)
    return scope.parent if scope else None


def state_for_hooks(given: Mapping[str, Any]) -> dict[str, Any]:
    """In an embedded agent, it holds the parent's keys too, with this turn's writes."""
    state = {**given, "messages": list(given.get("messages") or ())}
    if parent := parent_of_run():
        channels: dict[str, BaseChannel[Any, Any, Any]] = {}
        for key, value in given.get("parent_updates") or ():
            if key in ("messages", PARENT_GOTO):
                continue
            if key not in channels:
                channel = parent.channels[key]
                channels[key] = (
                    channel.from_checkpoint(copy.copy(parent.values[key])) if key in parent.values else channel.copy()
                )
            channels[key].update([value])
        state = {**parent.values, **state, **{key: channel.get() for key, channel in channels.items()}}
    return state


def state_for_tools(given: Mapping[str, Any], schema: type[Any] | None) -> Any:
    """The state in the caller's own schema."""
    state = state_for_hooks(given)
    if schema and issubclass(schema, BaseModel):
        return schema.model_construct(**state)
    if schema and dataclasses.is_dataclass(schema):
        return schema(**{field.name: state[field.name] for field in dataclasses.fields(schema) if field.name in state})
    return state


def commands_for(state: Mapping[str, Any], index: int, call: ToolCall, output: Any) -> list[Command[Any]]:
    """One command that stages the result until the round is complete, and then the tool's own writes."""
    transcript = state["messages"]
    result: ToolMessage | None = None
    added: list[BaseMessage] = []
    edits: list[BaseMessage] = []
    commands: list[Command[Any]] = []
    for item in output if isinstance(output, list) else [output]:
        if isinstance(item, Command) and item.graph == Command.PARENT and not parent_of_run():
            return [Command(), item]  # A transfer to another agent ends this run.
        update = dict(item.update or {}) if isinstance(item, Command) else {"messages": [item]}
        for message in update.pop("messages", []):
            if isinstance(message, ToolMessage) and message.tool_call_id == call["id"] and result is None:
                result = message
            elif is_edit(message, transcript) or (result is None and _clears_all(edits)):
                if _clears_all(edits) or message not in transcript:
                    edits.append(message)
            else:
                added.append(message)
        if isinstance(item, Command):
            commands.append(in_this_graph(state, dataclasses.replace(item, update=update)))
    result = result or ToolMessage("Done.", tool_call_id=call["id"], name=call["name"])
    result.id = result.id or str(uuid.uuid4())
    return [Command(update={"staged_results": [staged(index, result, added, edits)], _STREAMED: result}), *commands]


def _clears_all(edits: list[BaseMessage]) -> bool:
    return any(message.id == REMOVE_ALL_MESSAGES for message in edits)


def in_this_graph(state: Mapping[str, Any], command: Command[Any]) -> Command[Any]:
    """An embedded agent holds back its writes to the parent's keys, and any transfer, until the turn has ended."""
    if not isinstance(command.update, dict | None):
        return command
    update = dict(command.update or {})
    parent = parent_of_run()
    if isinstance(update.get("messages"), list | BaseMessage):
        update["messages"] = _from_a_hook(state["messages"], update["messages"])
    if parent is None:
        return dataclasses.replace(command, update=update)
    theirs = {key for key in update if key in parent.channels and key not in ("messages", "jump_to")}
    writes = [(key, value) for key, value in update.items() if key in theirs]
    own = {key: value for key, value in update.items() if key not in theirs}
    if isinstance(messages := own.get("messages"), list):
        added = {message.id for message in read_channels(get_config(), ["messages"]).get("messages", ())}
        inherited = {message.id for message in parent.history} - added
        edits = [message for message in messages if message.id in inherited or message.id == REMOVE_ALL_MESSAGES]
        if _clears_all(edits):
            writes.append(("messages", [edit for edit in edits if edit.id == REMOVE_ALL_MESSAGES]))
        elif edits:
            writes.append(("messages", edits))
            own["messages"] = [message for message in messages if message.id not in inherited]
    if command.graph == Command.PARENT:
        return Command(update={**own, "parent_updates": [*writes, (PARENT_GOTO, command.goto)]})
    return Command(update={**own, "parent_updates": writes} if writes else own, goto=command.goto)


def _from_a_hook(transcript: Sequence[AnyMessage], given: Any) -> list[BaseMessage]:
    """Some hooks return the whole transcript to change one message, and all of it would be stored again."""
    messages = convert_to_messages(given if isinstance(given, list) else [given])
    if len(messages) == len(transcript) > 1 and all(
        new.id == old.id for new, old in zip(messages, transcript, strict=True)
    ):
        return [new for new, old in zip(messages, transcript, strict=True) if new is not old] or messages
    if not open_round(transcript)[1]:
        return messages
    # A hook's note in the middle of a round is not the user speaking, which would stop the calls.
    return [
        message
        if message.type in ("ai", "tool") or is_edit(message, transcript)
        else message.model_copy(update={"additional_kwargs": {**message.additional_kwargs, FROM_TOOL: True}})
        for message in messages
    ]
