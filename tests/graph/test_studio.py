"""The real development server, used through the SDK as Studio uses it. Its detection of blocking calls is on."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_sync_client

from tests.graph.test_turn import NODES
from tests.support.provider import Provider, call
from tests.support.talk import ROOT, say, thread
from turngraph import SettingsError, compress, context_report, request_at, requests_of, steer

pytestmark = [pytest.mark.xdist_group("studio"), pytest.mark.slow]


@pytest.fixture(scope="module")
def served():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture(scope="module")
def client(tmp_path_factory, served):
    folder = tmp_path_factory.mktemp("studio")
    shutil.copy(ROOT / "langgraph.json", folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    offline = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}
    environment = {**os.environ, **offline, "OPENAI_BASE_URL": served.url, "TMPDIR": str(folder)}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        for _ in range(600):
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(httpx.TransportError):
                httpx.get(f"http://127.0.0.1:{port}/ok")
                break
            time.sleep(0.2)
        yield get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def assistant(client, graph):
    return client.assistants.search(graph_id=graph)[0]["assistant_id"]


def new_thread(client):
    return client.threads.create()["thread_id"]


def test_the_drawing_and_the_schemas(client):
    drawing = client.assistants.get_graph(assistant(client, "demo"))
    assert {node["id"] for node in drawing["nodes"]} >= NODES
    assert all(edge.get("data") for edge in drawing["edges"] if edge.get("conditional"))
    schemas = client.assistants.get_schemas(assistant(client, "agent"))
    assert set(schemas["input_schema"]["properties"]) == {"messages", "compress"}
    assert "context_route" in schemas["state_schema"]["properties"]
    assert all(field["description"] for field in schemas["context_schema"]["properties"].values())
    nested = client.assistants.get_graph(assistant(client, "parent"), xray=True)
    assert "researcher:call_model" in {node["id"] for node in nested["nodes"]}


def test_a_breakpoint_on_each_node_shows_readable_state(client):
    thread_id, given, waiting = new_thread(client), say("Go."), set(NODES)
    while waiting:
        client.runs.wait(thread_id, "demo", input=given, interrupt_before=sorted(waiting))
        state, given = client.threads.get_state(thread_id), None
        (node,) = set(state["next"])
        waiting.remove(node)
        assert node == "assemble_prompt" or state["values"]["context_route"]["why"]
    assert "Which do you want?" in client.runs.wait(thread_id, "demo", input=None)["messages"][-1]["content"]


def test_a_state_edit_a_fork_a_setting_and_a_manual_compression(client):
    thread_id = new_thread(client)
    client.runs.wait(thread_id, "demo", input=say("Go."), interrupt_before=["run_tools"])
    paused = client.threads.get_state(thread_id)
    reply = paused["values"]["messages"][-1]
    reply["tool_calls"][0]["args"]["command"] = "echo edited"
    client.threads.update_state(thread_id, {"messages": [reply]})
    roomy = {"context_window": 200_000}
    assert "echo edited" in client.runs.wait(thread_id, "demo", input=None, context=roomy)["messages"][2]["content"]
    assert "compaction" not in {
        event["type"] for event in client.threads.get_state(thread_id)["values"]["context_events"]
    }

    chunks = client.runs.stream(
        thread_id, "demo", input={"compress": "heaps"}, context=roomy, stream_mode=["custom", "debug"]
    )
    (event,) = [chunk.data for chunk in chunks if chunk.event == "custom"]
    assert (event["trigger"], event["changed"]) == ("manual", True)

    forked = client.runs.wait(thread_id, "demo", input=None, checkpoint=paused["checkpoint"], context={"max_steps": 2})
    assert "billing/importer.py" in forked["messages"][2]["content"]
    assert "budget of 2 steps" in forked["messages"][-1]["content"]


def test_the_parent_and_the_real_agent_run_without_blocking_the_loop(client, served):
    assert (
        "parent graph now holds"
        in client.runs.wait(new_thread(client), "parent", input=say("Go."))["messages"][-1]["content"]
    )
    thread_id = new_thread(client)
    served.will(call("memory", action="add", content="tea"), call("terminal", command="echo hi"), "All done.")
    client.runs.wait(thread_id, "agent", input=say("Go."), context={"memory_namespace": "ann"})
    chunks = list(client.runs.stream(thread_id, "agent", command={"resume": True}, stream_mode="messages-tuple"))
    assert served.requests[-1].results == ["Saved.", "hi\n[exit code 0]"]
    assert "".join(c.data[0]["content"] for c in chunks if c.event == "messages").endswith("All done.")


def test_the_functions_for_threads_work_through_a_remote_graph(client):
    remote, config = RemoteGraph("demo", sync_client=client), thread(new_thread(client))
    remote.invoke(say("Go."), config, interrupt_before=["run_tools"])
    steer(remote, config, "Mind the heaps.")
    remote.invoke(None, config)
    second = request_at(remote, config, 2)
    assert second.is_exact
    assert "Mind the heaps." in second.messages[-1].text
    assert compress(remote, config, "heaps")["trigger"] == "manual"
    report = context_report(remote, config)
    assert report.compactions[-1].trigger == "manual"
    assert [request.is_exact for request in requests_of(remote, config)] == [True] * len(report.steps)


def test_an_embedded_agent_on_the_server_can_be_read_and_says_what_compress_needs(client):
    remote, config = RemoteGraph("parent", sync_client=client), thread(new_thread(client))
    remote.invoke(say("Go."), config)
    assert request_at(remote, config, len(context_report(remote, config).steps)).is_exact
    with pytest.raises(SettingsError, match="server's checkpointer"):
        compress(remote, config)
