"""CPU and disk per step as a thread grows, and many threads at once.

    python benchmarks/scale.py turngraph create_agent=PEERS/bin/python deep_agents=PEERS/bin/python

Every player talks to the same scripted endpoint on loopback, which runs in this process and is not counted.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import AsyncExitStack, ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WINDOW, OUTPUT = 64_000, 4096
STEPS_PER_TURN = 5
THREADS, STEPS_PER_THREAD = 100, 5
CHAT_SAMPLE = 100
SHAPES = ["steps", "chat", "crowd"]
WORDS = Path(os.__file__).read_text(encoding="utf-8").split()


class Endpoint(BaseHTTPRequestHandler):
    """Calls `work(left)` with the number that the last message ends on, and answers at zero."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        left = str(request["messages"][-1]["content"]).rpartition("steps left: ")[2]
        message = {"role": "assistant", "content": "Done."}
        if request.get("tools") and left.isdigit() and int(left) > 1:
            function = {"name": "work", "arguments": json.dumps({"left": int(left) - 1})}
            message["tool_calls"] = [{"id": uuid.uuid4().hex[:20], "type": "function", "function": function}]
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10, "total_tokens": len(body) // 4 + 10}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        data = json.dumps({"id": uuid.uuid4().hex, "model": "m", "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def work(left: int) -> str:
    """Do some work."""
    return f"{' '.join(random.choices(WORDS, k=400))[:2000]}\nsteps left: {left}"


def make_agent(player, url, saver):
    if player == "turngraph":
        from turngraph import OpenAIChat, Settings, create_context_agent

        settings = Settings(context_window=WINDOW, max_output_tokens=OUTPUT, max_steps=10**6)
        return create_context_agent(OpenAIChat(model="m", base_url=url), [work], settings=settings, checkpointer=saver)

    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_openai import ChatOpenAI

    profile = {"max_input_tokens": WINDOW, "max_output_tokens": OUTPUT}
    model = ChatOpenAI(model="m", base_url=url, api_key="none", use_responses_api=False, profile=profile)
    if player == "create_agent":
        middleware = [SummarizationMiddleware(model, trigger=("fraction", 0.8))]
        return create_agent(model, [work], middleware=middleware, checkpointer=saver)

    from deepagents.backends import StateBackend
    from deepagents.graph import DeepAgentState
    from deepagents.middleware.filesystem import FilesystemMiddleware
    from deepagents.middleware.summarization import create_summarization_middleware

    files = StateBackend()
    middleware = [FilesystemMiddleware(backend=files, tools=["read_file"])]
    middleware.append(create_summarization_middleware(model, files))
    return create_agent(model, [work], middleware=middleware, checkpointer=saver, state_schema=DeepAgentState)


def open_saver(player, path, is_async):
    if player == "turngraph":
        from turngraph import SqliteCheckpointer

        return SqliteCheckpointer(path)
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return (AsyncSqliteSaver if is_async else SqliteSaver).from_conn_string(str(path))


def turn(thread, steps):
    config = {"configurable": {"thread_id": thread}, "recursion_limit": 10**7}
    return {"messages": [("user", f"{thread}, steps left: {steps}")]}, config


def grow(player, url, steps, per_turn):
    """(CPU ms, disk kB) per step, over a whole thread of `steps`."""
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as stack:
            agent = make_agent(player, url, stack.enter_context(open_saver(player, Path(folder, "db"), False)))
            start = time.process_time()
            for _ in range(steps // per_turn):
                agent.invoke(*turn("t", per_turn))
            cpu = time.process_time() - start
        return 1000 * cpu / steps, Path(folder, "db").stat().st_size / 1000 / steps


def chat(player, url, turns):
    """CPU ms per turn over the first and the last hundred of many one-step turns.

    The first hundred are those of a second thread, played in turn with the last, so that both meet the same load.
    """
    with tempfile.TemporaryDirectory() as folder, open_saver(player, Path(folder, "db"), False) as saver:
        agent = make_agent(player, url, saver)
        for _ in range(turns - CHAT_SAMPLE):
            agent.invoke(*turn("long", 1))
        seconds = {"new": 0, "long": 0}
        for thread in [*seconds] * CHAT_SAMPLE:
            start = time.process_time()
            agent.invoke(*turn(thread, 1))
            seconds[thread] += time.process_time() - start
    return [1000 * total / CHAT_SAMPLE for total in seconds.values()]


async def crowd(player, url):
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncExitStack() as stack:
            opened = open_saver(player, Path(folder, "db"), True)
            saver = stack.enter_context(opened) if player == "turngraph" else await stack.enter_async_context(opened)
            agent, start = make_agent(player, url, saver), time.perf_counter()
            runs = (agent.ainvoke(*turn(f"t{n}", STEPS_PER_THREAD)) for n in range(THREADS))
            results = await asyncio.gather(*runs, return_exceptions=True)
            seconds = time.perf_counter() - start
    finished = [(n, result["messages"]) for n, result in enumerate(results) if isinstance(result, dict)]
    right = sum(len(got) == 2 * STEPS_PER_THREAD and got[0].text.startswith(f"t{n},") for n, got in finished)
    return f"{right} of {THREADS} concurrent threads finished with their own state, in {seconds:.1f} s"


def play(player, url, shapes, small, large):
    grow(player, url, 50, 50)  # imports and first-use costs would flatter the growth
    for shape, per_turn in (("one turn", None), (f"turns of {STEPS_PER_TURN}", STEPS_PER_TURN)):
        if "steps" in shapes:
            figures = [grow(player, url, steps, per_turn or steps) for steps in (small, large)]
            cells = [f"{a:.1f} → {b:.1f} ({b / a:.2f}×)" for a, b in zip(*figures, strict=True)]
            print(f"| {player} | {shape} | {' | '.join(cells)} |", flush=True)
    if "chat" in shapes:
        first, last = chat(player, url, large)
        print(f"| {player} | chat, first and last 100 | {first:.1f} → {last:.1f} ({last / first:.2f}×) | |", flush=True)
    if "crowd" in shapes:
        print(f"| {player} | {asyncio.run(crowd(player, url))} | | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("players", nargs="+", metavar="PLAYER[=PYTHON]")
    parser.add_argument("--steps", type=int, nargs=2, default=[200, 2000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--url", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.url:
        return play(args.players[0], args.url, args.shapes, *args.steps)
    ThreadingHTTPServer.request_queue_size = 2 * THREADS
    server = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("| player | shape | CPU ms/step | disk kB/step |\n|---|---|---|---|", flush=True)
    for player, _, python in (entry.partition("=") for entry in args.players):
        options = ["--url", f"http://127.0.0.1:{server.server_port}/v1", "--steps", *map(str, args.steps)]
        subprocess.run([python or sys.executable, __file__, player, *options, "--shapes", *args.shapes], check=True)
    return None


if __name__ == "__main__":
    main()
