"""Shorthand for holding conversations in tests."""

import random
import subprocess
import sys
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support.provider import call

ROOT = Path(__file__).parents[2]
THREAD = {"configurable": {"thread_id": "t"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 40_000}}
_WORDS = ["river", "stone", "cloud", "maple", "amber", "tiger", "piano", "lemon", "delta", "ocean"]


def thread(name):
    return {"configurable": {"thread_id": name}}


def say(text, **extra):
    return {"messages": [{"role": "user", "content": text, **extra}]}


def prose(words, seed=0):
    """About one token a word."""
    choose = random.Random(seed).choice
    return "".join(choose(_WORDS) + ("\n" if n % 12 == 11 else " ") for n in range(words))


def fetch(page: int, words: int = 400) -> str:
    """Fetch a page."""
    return f"page {page} begins\n{prose(words, page)}\nthe password for page {page} is kumquat{page}"


def fetches(count, words=400, start=0):
    return [call("fetch", page=page, words=words) for page in range(start, start + count)]


def round_of(name, arguments, result, call_id):
    made = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])
    return [made, ToolMessage(result, tool_call_id=call_id, name=name)]


def history(rounds, words=400, request="Do the work."):
    done = (m for n in range(rounds) for m in round_of("fetch", {"page": n}, fetch(n, words), f"old{n}"))
    return [HumanMessage(request), *done, AIMessage("That is done.")]


def events(agent, kind, config=THREAD):
    return [event for event in agent.get_state(config).values.get("context_events", ()) if event["type"] == kind]


def transcript(agent, config=THREAD):
    return agent.get_state(config).values["messages"]


def python(code, *arguments, **options):
    """Run code in a new process that can import the tests' helpers."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, **options)
