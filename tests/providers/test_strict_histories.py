"""Generated histories, through each provider's real client, against a mock that refuses what the provider refuses."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from tests.graph.test_promises import imported, produce, read, turns
from tests.providers.test_matrix import PICTURE
from tests.support.hosts import HOSTS, agent_in
from tests.support.talk import THREAD, prose
from tests.support.wire.base import Reply
from tests.support.wire.clients import CLIENTS
from turngraph import Settings, compress, steer

pytestmark = pytest.mark.slow


def replies_for(turn):
    """The mocks write each call's id and JSON themselves, so a call that is malformed here has no arguments there."""
    rounds = [[(name, args if isinstance(args, dict) else {}) for name, args, *_ in made] for made in turn["rounds"]]
    return [*(Reply(calls=made, thinking="Next.") for made in rounds), Reply(prose(turn["answer"]) or "Done.")]


@pytest.mark.slow
@pytest.mark.parametrize("name", CLIENTS)
@settings(max_examples=5)
@given(st.sampled_from(HOSTS), imported, turns, st.sampled_from([4000, 8000]), st.booleans())
def test_no_provider_refuses_a_history(connect, name, in_host, history, plan, window, is_steered):
    waiting = []

    def step(body):
        if "Write a summary" in json.dumps(body):
            return Reply("The summary.", thinking="Summing up.")
        if is_steered and len(waiting) == 3:
            steer(agent, THREAD, "Use tabs.")
        return waiting.pop(0) if waiting else Reply("Done.")

    server, client = connect(name, step)
    tools = [StructuredTool.from_function(produce, description="Produce.", handle_tool_error=True), read]
    chosen = Settings(context_window=window, max_output_tokens=300, background_summaries=False)
    agent = agent_in(in_host, client, tools, settings=chosen, checkpointer=InMemorySaver())
    earlier = [message.model_copy() for message in history]
    for number, turn in enumerate(plan):
        waiting += replies_for(turn)
        text = {"type": "text", "text": f"Task {number}: {prose(turn['words'], number)}"}
        agent.invoke({"messages": [*earlier, HumanMessage([text, PICTURE] if number == 1 else [text])]}, THREAD)
        earlier = []
        if turn["then"] == "compress":
            compress(agent, THREAD)
    assert (server.refused, waiting) == ([], [])
