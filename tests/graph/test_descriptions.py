"""What Studio reads to draw its form and to describe each node."""

import pytest
from langgraph.graph import StateGraph

from tests.support.provider import call
from tests.support.talk import THREAD, fetches, say
from turngraph import ContextState, RunContext


def test_every_field_of_the_context_states_its_default_and_its_range_or_choices(build):
    parent = StateGraph(ContextState, RunContext).add_node("a", lambda _: None).set_entry_point("a").compile()
    for graph, max_steps in ((parent, 500), (build(max_steps=40), 40)):
        fields = graph.get_context_jsonschema()["properties"]
        assert fields.keys() == RunContext.__annotations__.keys()
        assert all("default" in field and field["description"] for field in fields.values())
        numbers = [field for field in fields.values() if field["type"] in ("integer", "number")]
        assert all(field.keys() & {"minimum", "exclusiveMinimum"} for field in numbers)
        assert (fields["max_steps"]["default"], fields["tail_share"]["maximum"]) == (max_steps, 1)
        assert fields["context_engine"]["enum"] == ["compressor", "masking"]


def test_the_form_offers_only_what_a_run_may_change(build):
    fields = build(run_overrides=["ephemeral_prompt"]).get_context_jsonschema()["properties"]
    assert fields.keys() == {"ephemeral_prompt", "memory_namespace"}


@pytest.mark.slow
def test_each_node_has_a_description_and_says_in_a_line_what_it_decided(build, provider):
    agent = build(window=6000, background_summaries=False)
    provider.will(call("fetch", page=1, words=9000), *({**step, "content": "Hm. " * 300} for step in fetches(12)))
    lines = {}
    for update in agent.stream(say("Go."), THREAD, stream_mode="updates"):
        for node, values in update.items():
            line = values["staged_results"][0] if node == "run_tools" else values["context_route"]
            lines.setdefault(node, line["why"])
    assert len(lines) == 9
    assert all(agent.get_graph().nodes[node].metadata["description"] for node in lines)
    assert "characters, which were spilled" in lines.pop("run_tools")
    assert all("tokens before" in line and "\n" not in line for line in lines.values())
