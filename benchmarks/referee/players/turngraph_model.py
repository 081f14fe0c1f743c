"""turngraph's `ContextModel` in a graph written by hand, with its default settings."""

from langgraph.graph import START, StateGraph
from langgraph.prebuilt import tools_condition

from turngraph import ContextModel, ContextModelState, ContextState, OpenAIChat, Settings, SqliteCheckpointer

from . import kit


def play(recording, url, window, folder):
    model = ContextModel(
        OpenAIChat(model="replay", base_url=url, api_key="none"),
        kit.tools(recording),
        system_prompt=recording.system or None,
        settings=Settings(context_window=window, max_output_tokens=kit.OUTPUT_RESERVE, home=folder),
    )

    def agent(state: ContextModelState):
        return model.invoke(state)

    builder = StateGraph(ContextState)
    builder.add_node("agent", agent)
    builder.add_node("tools", model.tool_node())
    builder.add_edge(START, "agent")
    builder.add_conditional_edges("agent", tools_condition)
    builder.add_edge("tools", "agent")
    kit.converse(builder.compile(SqliteCheckpointer(folder / "checkpoints.db")), recording)
