"""The demo: a scripted model and its tools play a recorded thread through the real graph."""

import json
import re
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver

from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import AgentOptions, create_context_agent
from turngraph.models.scripted import ScriptedModel
from turngraph.settings import Settings
from turngraph.state.messages import as_json, calls_of, text_of

RECORDING = Path(__file__).with_name("demo_thread.json")
"""A model-written thread in which a coding agent repairs a billing program."""
WINDOW = 16_000
PRICED_AS = "gpt-5"
LAST_QUESTION = "What was the warning about a row that appears twice?"
"""It is not in the recording, so the script looks it up with `recall`."""
_ANSWER = "(Scripted answer.)"
_RECALL_ID = "demo-recall-"
_CALL_ID = re.compile(r"demo-(\d+)-(call_\d+)-\w+")
"""The number of the recorded reply, the id of the recorded call, and what makes the id unique."""


@cache
def _recorded(kind: str) -> list[Any]:
    messages = convert_to_messages(json.loads(RECORDING.read_text(encoding="utf-8"))["messages"])
    return [message for message in messages if message.type == kind]


def user_messages() -> list[str]:
    return [*(message.text for message in _recorded("human")), LAST_QUESTION]


def _replies_played(messages: list[AnyMessage]) -> int:
    """The script finds its place in the request, so it holds no state and survives forks and restarts."""
    texts = [reply.text for reply in _recorded("ai")]
    for message in reversed(messages):
        if calls := calls_of(message):
            place = _CALL_ID.fullmatch(calls[0]["id"] or "")
            return int(place[1]) + 1 if place else len(texts)
        if message.type == "ai" and text_of(message).startswith(_ANSWER):
            return len(texts)
        if message.type == "ai" and text_of(message) in filter(None, texts):
            return texts.index(text_of(message)) + 1
    return 0


def _next_reply(messages: list[AnyMessage]) -> AIMessage:
    played = _replies_played(messages)
    unique = uuid.uuid4().hex[:6]
    if played < len(_recorded("ai")):
        reply = _recorded("ai")[played]
        calls = [{**call, "id": f"demo-{played}-{call['id']}-{unique}"} for call in reply.tool_calls]
        return AIMessage(reply.text, tool_calls=calls)
    if messages[-1].type != "tool":
        query = text_of(messages[-1]).rpartition("\n")[2]
        return AIMessage("", tool_calls=[ToolCall(name="recall", args={"query": query}, id=_RECALL_ID + unique)])
    words = re.findall(r"\w{5,}", as_json([call["args"] for call in calls_of(messages[-2])]).lower())
    best = max(text_of(messages[-1]).split("\n"), key=lambda line: sum(word in line.lower() for word in words))
    return AIMessage(f"{_ANSWER} recall found this: {best.strip()}")


def _summary(messages: list[AnyMessage]) -> str:
    """What the recorded agent remarked as it worked, as far as the summarizer is shown it."""
    shown = "\n".join(map(text_of, messages))
    remarks = [reply.text for reply in _recorded("ai") if reply.tool_calls and reply.text and reply.text in shown]
    return "\n- ".join(["(Scripted summary.) The agent noted:", *remarks])


class _RecordedTool(BaseTool):
    """It runs nothing."""

    def run(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> ToolMessage:
        place = _CALL_ID.fullmatch(tool_call_id or "")
        for call in _recorded("ai")[int(place[1])].tool_calls if place else ():
            if place and call["id"] == place[2] and call["args"] == tool_input:
                result: ToolMessage = next(one for one in _recorded("tool") if one.tool_call_id == call["id"])
                return result.model_copy(update={"tool_call_id": tool_call_id})
        text = f"The recording has no result for {as_json(tool_input)}."
        return ToolMessage(text, tool_call_id=tool_call_id or "", name=self.name, status="error")

    async def arun(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> ToolMessage:
        return self.run(tool_input, tool_call_id=tool_call_id)

    def _run(self) -> None:
        raise NotImplementedError("a recorded tool answers by the id of the call, in `run`")


def demo_tools() -> list[BaseTool]:
    arguments = {call["name"]: call["args"] for reply in _recorded("ai") for call in reply.tool_calls}
    return [
        _RecordedTool(
            name=name,
            description=f"Gives the recorded result of {name}.",
            args_schema={"type": "object", "properties": {argument: {} for argument in names}},
        )
        for name, names in arguments.items()
    ]


def demo_model() -> ScriptedModel:
    """Whatever it is told, it plays the recording's next turn. After the last, it looks messages up with `recall`."""
    return ScriptedModel(script=_next_reply, model=PRICED_AS)


def demo_options(window: int = WINDOW) -> AgentOptions:
    """The user's own settings are not read, and no summary races the clock, so the demo is the same everywhere."""
    changes = {
        "context_window": window,
        "max_output_tokens": 1000,
        "background_summaries": False,
        "download_vocabulary": False,
    }
    return {
        "system_prompt": _recorded("system")[0].text,
        "summary_model": ScriptedModel(script=_summary, model=PRICED_AS),
        "settings": Settings.model_construct().changed(changes),
    }


def recorded_thread() -> tuple[ContextAgent, RunnableConfig]:
    """An agent that has played the recording, and the config of that thread, for the notebooks."""
    options = demo_options()
    options["checkpointer"] = InMemorySaver()
    agent = create_context_agent(demo_model(), demo_tools(), **options)
    config: RunnableConfig = {"configurable": {"thread_id": "billing"}}
    for message in _recorded("human"):
        agent.invoke({"messages": [("user", message.text)]}, config)
    return agent, config
