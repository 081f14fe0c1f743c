"""The model, tools, checkpointer and loop that every LangGraph player shares."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from recording import Recording

OUTPUT_RESERVE = 4096


class RecordedTool(BaseTool):
    results: Any

    def run(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> ToolMessage:
        return ToolMessage(self.results[tool_call_id], tool_call_id=tool_call_id, name=self.name)

    async def arun(self, *args: Any, **kwargs: Any) -> ToolMessage:
        return self.run(*args, **kwargs)

    def _run(self, **_: Any) -> str:
        raise NotImplementedError("a recorded tool answers by tool call id")


def tools(recording: Recording) -> list[BaseTool]:
    functions = [tool["function"] for tool in recording.tools]
    return [
        RecordedTool(
            name=f["name"], description=f["description"], args_schema=f["parameters"], results=recording.results
        )
        for f in functions
    ]


def model(url: str, window: int) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model="replay",
        base_url=url,
        api_key="none",
        max_tokens=OUTPUT_RESERVE,
        max_retries=0,
        use_responses_api=False,
        profile={"max_input_tokens": window, "max_output_tokens": OUTPUT_RESERVE},
    )


def converse(agent: Any, recording: Recording) -> None:
    config = {"configurable": {"thread_id": recording.name}, "recursion_limit": 100_000}
    for turn in recording.user_turns:
        agent.invoke({"messages": [{"role": "user", "content": turn}]}, config)


def play_with_middleware(
    recording: Recording, llm: BaseChatModel, middleware: list[Any], folder: Path, **options: Any
) -> None:
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        system = recording.system or None
        agent = create_agent(
            llm, tools(recording), system_prompt=system, middleware=middleware, checkpointer=saver, **options
        )
        converse(agent, recording)
