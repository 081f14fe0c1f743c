"""One test for each private name that turngraph uses. When one fails, LangGraph or LangChain has changed it."""

import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, TracePolicy
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, Send, interrupt

from tests.support.talk import ROOT, THREAD, say
from turngraph import ScriptedModel
from turngraph.core.effects import run_sync
from turngraph.runtime import private
from turngraph.runtime.channels import MESSAGES, TurnInput


def graph_of(node, saver=None, sent=False):
    builder = StateGraph(TurnInput).add_node("node", node)
    builder.add_conditional_edges(START, lambda _: Send("node", {}) if sent else "node")
    return builder.compile(saver)


def config_inside(saver=None, sent=False, config=THREAD, **options):
    seen = []
    list(graph_of(lambda _, config: seen.append(config), saver, sent).stream(say("hi"), config, **options))
    return seen[0]


def test_no_other_file_imports_a_private_name():
    pattern = re.compile(r"^\s*from lang\w+[\w.]*(\._| import .*\b_)", re.MULTILINE)
    files = [path.name for path in ROOT.glob("turngraph/**/*.py") if pattern.search(path.read_text(encoding="utf-8"))]
    assert files == ["private.py"]


def test_the_reducer_gives_ids_that_outlast_a_reload_and_removes_by_them():
    graph = graph_of(lambda _: {"messages": [("ai", "hello")]}, InMemorySaver())
    first, second = graph.invoke(say("hi"), THREAD)["messages"]
    assert [message.id for message in graph.get_state(THREAD).values["messages"]] == [first.id, second.id]
    assert private.reduce_messages([first, second], [[RemoveMessage(first.id)]]) == [second]


def test_a_runnable_callable_is_handed_the_config_and_the_runtime():
    node = private.RunnableCallable(lambda _, config, runtime: {"compress": f"{runtime.context} {bool(config)}"})
    assert graph_of(node).invoke(say("hi"), context="given")["compress"] == "given True"


def test_a_task_that_was_sent_knows_it_and_can_read_the_state():
    def node(_, config):
        return {
            "compress": f"{private.was_sent(config)} {private.read_channels(config, ['messages'])['messages'][0].text}"
        }

    assert graph_of(node, sent=True).invoke(say("hi"))["compress"] == "True hi"
    assert not private.was_sent(config_inside())


def test_a_tasks_config_holds_the_checkpointer_and_the_durability():
    saver = InMemorySaver()
    configurable = config_inside(saver, durability="exit")["configurable"]
    assert configurable[private.CONFIG_KEY_CHECKPOINTER] is saver
    assert configurable[private.CONFIG_KEY_DURABILITY] == "exit"


def test_a_config_shows_nesting_and_the_streaming_of_subgraphs():
    assert (private.is_nested(config_inside()), private.is_nested(THREAD)) == (True, False)
    assert [private.streams_subgraphs(config_inside(subgraphs=flag)) for flag in (False, True)] == [False, True]


def test_ensure_config_merges_the_graphs_config_with_the_callers():
    merged = private.ensure_config({"recursion_limit": 7}, THREAD)
    assert (merged["recursion_limit"], merged["configurable"]["thread_id"]) == (7, "t")


def test_the_scope_key_reaches_a_node_and_is_not_stored():
    saver = InMemorySaver()
    config = {"configurable": {"thread_id": "t", private.SCOPE_KEY: "live"}}
    assert config_inside(saver, config=config)["configurable"][private.SCOPE_KEY] == "live"
    assert "live" not in str(list(saver.list(None)))


def test_the_channels_that_start_a_node_are_known_by_name():
    channels = graph_of(lambda _: None).channels
    assert all(any(name.startswith(start) for name in channels) for start in private.NEXT_NODE_CHANNELS)


def test_a_compiled_graph_can_be_made_again_from_its_fields():
    graph = graph_of(lambda _: {"compress": "ran"})
    assert type(graph)(**private.fields_of_graph(graph)).invoke(say("hi"))["compress"] == "ran"


def test_a_middleware_sees_its_agent_being_built_and_is_found_in_it(model):
    class Curious(AgentMiddleware):
        @property
        def tools(self):
            self.seen = private.create_agent_arguments()
            return []

        def before_model(self, state, runtime):
            return None

    curious = Curious()
    agent = create_agent(model, middleware=[curious])
    assert (curious.seen["model"], curious.seen["middleware"]) == (model, [curious])
    assert ("Curious.before_model", curious) in private.node_owners(agent)
    assert not private.create_agent_arguments()


def test_a_write_outside_a_task_is_stored_and_the_task_still_runs_again():
    def node(_, config):
        runs.append(1)
        if len(runs) == 1:
            run_sync(private.write_outside_task(saver, config, [("messages", [AIMessage("noted", id="n")])]))
        return {"compress": str(1 / (len(runs) - 1))}

    runs, saver = [], InMemorySaver()
    graph = graph_of(node, saver)
    with pytest.raises(ZeroDivisionError):
        graph.invoke(say("hi"), THREAD, durability="sync")
    assert graph.get_state(THREAD).values["messages"][-1].text == "noted"
    assert graph.invoke(None, THREAD)["compress"] == "1.0"


def test_a_configurable_model_can_be_resolved_for_a_run():
    model = init_chat_model("openai:gpt-4o", api_key="none", configurable_fields="any")
    assert isinstance(model, private.ConfigurableModel)
    assert private.configured_model(model, {"configurable": {"model": "gpt-4.1"}}).model_name == "gpt-4.1"


def test_time_travel_is_told_apart():
    saver = InMemorySaver()
    assert not private.is_time_travel(config_inside(saver))
    last = saver.get_tuple(THREAD).config
    config_inside(saver)
    assert private.is_time_travel(config_inside(saver, config=last))


def test_the_runtime_of_a_run_can_be_made_outside_it():
    user = type("User", (), {"identity": "ann"})()
    graph = graph_of(lambda _: None, InMemorySaver())
    runtime = private.runtime_for(graph, {"configurable": {"langgraph_auth_user": user}}, {"plan": "pro"})
    assert (runtime.context, runtime.server_info.user) == ({"plan": "pro"}, user)
    inside = RunnableLambda(lambda _: get_runtime())
    assert inside.invoke(None, private.config_inside(graph, THREAD, runtime)) is runtime


def test_langchain_says_which_models_give_structured_output_by_themselves():
    model = init_chat_model("openai:gpt-4o", api_key="none")
    assert private.supports_provider_strategy(model, [])
    assert not private.supports_provider_strategy(ScriptedModel(script=str), [])


def test_the_sub_agent_transformer_offers_its_projection():
    assert list(private.SubagentTransformer().init()) == ["subagents"]


def test_a_nodes_trace_policy_follows_the_one_that_it_is_given():
    policy = private.node_trace_policy(TracePolicy(process_inputs=lambda _: "hidden"))
    assert (policy.process_inputs("shown"), policy.process_outputs("shown")) == ("hidden", "shown")


def test_a_resumed_task_can_read_the_answers_to_its_interrupts():
    seen = []

    def node(state, config):
        interrupt("Sure?")
        seen.extend(private.resume_values(config))

    graph = graph_of(node, InMemorySaver())
    graph.invoke(say("hi"), THREAD)
    graph.invoke(Command(resume="yes"), THREAD)
    assert seen == ["yes"]


def test_a_checkpoints_messages_can_be_read_without_its_graph():
    saver = InMemorySaver()
    graph_of(lambda _: {"messages": [AIMessage("ho")]}, saver).invoke(say("hi"), THREAD)
    values = private.stored_values(saver, saver.get_tuple(THREAD), {"messages": MESSAGES})
    assert [m.text for m in values["messages"]] == ["hi", "ho"]


def test_the_approval_middleware_keeps_edited_calls_under_a_known_key():
    assert private.EDITED_CALLS_KEY in HumanInTheLoopMiddleware.state_schema.__annotations__


@pytest.mark.parametrize("sent", [False, True])
def test_a_checkpoint_names_the_nodes_that_wait(sent):
    saver = InMemorySaver()
    graph_of(lambda _: interrupt("Sure?"), saver, sent).invoke(say("hi"), THREAD)
    assert private.waiting_nodes(saver.get_tuple(THREAD)) == {"node"}


def test_a_node_can_reach_the_channel_of_a_key():
    assert private.channel_of(config_inside(), "messages").reducer is MESSAGES.reducer
