"""What a tool hands back: a message, a `Command` that holds messages, or a list of those."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from turngraph.core.thread import Run
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER, EDITED_CALLS_KEY, resume_values
from turngraph.state.events import warning
from turngraph.state.messages import FROM_TOOL, MALFORMED, calls_of, nests_too_deep, with_valid_unicode
from turngraph.state.staging import open_round
from turngraph.tools.errors import error_result
from turngraph.tools.text import TEXT


def with_result(
    output: Any, call: ToolCall, change: Callable[[ToolMessage], ToolMessage], transcript: Sequence[AnyMessage]
) -> Any:
    """A tool's output with `change` applied to the call's result, and the other messages that it adds marked as its."""
    if isinstance(output, list):
        return [with_result(item, call, change, transcript) for item in output]
    if isinstance(output, Command) and isinstance(output.update, dict) and "messages" in output.update:
        given = output.update["messages"]
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        update = {**output.update, "messages": with_result(messages, call, change, transcript)}
        return dataclasses.replace(output, update=update)
    if isinstance(output, ToolMessage) and output.tool_call_id == call["id"]:
        return change(output)
    if isinstance(output, BaseMessage) and not is_edit(output, transcript):
        return output.model_copy(update={"additional_kwargs": {**output.additional_kwargs, FROM_TOOL: True}})
    return output


def answers_to(state: Mapping[str, Any], config: RunnableConfig, call: ToolCall) -> list[Any]:
    """What the user said at this call's interrupts, after any edit of the call through LangChain's approval."""
    edited = (state.get(EDITED_CALLS_KEY) or {}).get(call["id"])
    edits = [{"type": "edit", "edited_action": edited}] if edited else []
    return [*edits, *resume_values(config)]


def gives_the_answer(run: Run, call: ToolCall) -> bool:
    tool = run.setup.toolbox.find(call["name"], run.catalog)
    return bool(tool and tool.return_direct)


def malformed_results(transcript: Sequence[AnyMessage]) -> list[ToolMessage]:
    """Another host runs no call whose arguments were cut off. The model is told, and can make the call again."""
    message, waiting = open_round(transcript)
    calls = [calls_of(message)[index] for index in waiting] if message else []
    return [error_result(c, TEXT["malformed"].format(name=c["name"])) for c in calls if MALFORMED in c["args"]]


def is_edit(message: BaseMessage, transcript: Sequence[AnyMessage]) -> bool:
    """Whether writing the message would change or remove an earlier one."""
    return isinstance(message, RemoveMessage) or bool(message.id and any(message.id == old.id for old in transcript))


def storable_output(run: Run, state: Mapping[str, Any], config: RunnableConfig, call: ToolCall, output: Any) -> Any:
    """An output that failed to save would make the tool run again on resume, so saving it is tried here first."""
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)

    def without_bad_artifact(result: ToolMessage) -> ToolMessage:
        if result.artifact is None or nests_too_deep(result.artifact):
            return result
        artifact = with_valid_unicode(result.artifact)
        if problem := _why_unstorable(saver, artifact):
            run.emit(warning("unstorable", f"the artifact of {call['name']} was dropped: {problem}"))
        return result.model_copy(update={"artifact": None if problem else artifact})

    if not saver:
        return output
    output = with_result(output, call, without_bad_artifact, state["messages"])
    for item in output if isinstance(output, list) else [output]:
        if isinstance(item, Command):
            stored = _stored_part(saver, state, item.update)
        else:
            stored = {} if isinstance(item.content, str) else {"content": item.content}
        if stored and not nests_too_deep(stored) and (problem := _why_unstorable(saver, with_valid_unicode(stored))):
            run.emit(warning("unstorable", f"the result of {call['name']} was replaced by an error: {problem}"))
            return error_result(call, TEXT["unstorable"].format(problem=problem))
    return output


def _why_unstorable(saver: Any, value: Any) -> str | None:
    try:
        saver.serde.dumps_typed(value)
    except Exception as error:  # noqa: BLE001 - any serializer's
        return f"a checkpoint cannot hold it ({error!s:.200})"
    return None


def _stored_part(saver: Any, state: Mapping[str, Any], update: Any) -> dict[str, Any]:
    """A key that the state already holds an unstorable value for is one that LangGraph does not store."""
    writes = update.items() if isinstance(update, dict) else ()
    return {key: value for key, value in writes if key == "messages" or not _why_unstorable(saver, state.get(key))}
