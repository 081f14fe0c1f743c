"""turngraph's graph on the client and the checkpointer that its peers use, for comparing CPU."""

from langgraph.checkpoint.sqlite import SqliteSaver

from turngraph import Settings, create_context_agent

from . import kit


def play(recording, url, window, folder):
    with SqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_context_agent(
            kit.model(url, window),
            tools=kit.tools(recording),
            system_prompt=recording.system or None,
            settings=Settings(context_window=window, max_output_tokens=kit.OUTPUT_RESERVE, home=folder),
            checkpointer=saver,
        )
        kit.converse(agent, recording)
