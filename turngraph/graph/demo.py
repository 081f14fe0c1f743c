"""The demo: a scripted model that tours Python's standard library with the real tools."""

import re
import shlex
import sysconfig
import uuid
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from turngraph.graph.create import AgentOptions
from turngraph.models.scripted import ScriptedModel
from turngraph.settings import Settings
from turngraph.state.messages import text_of

REQUEST = "Tour the standard library, then tell me what heapq.py says a heap is. Never change a file."
WINDOW = 8_000
LIBRARY = Path(sysconfig.get_path("stdlib"))
_MODULES = (
    "bisect textwrap fnmatch shlex queue sched string copy glob csv gzip pprint selectors contextlib "
    "abc base64 calendar cmd code decimal filecmp fractions getopt hmac"
)
_LINES = 80


def _tour(last_result: str) -> list[tuple[str, dict[str, Any]]]:
    ref = re.search(r'ref="(\w+)"', last_result)
    modules = [f"{name}.py" for name in _MODULES.split() if (LIBRARY / f"{name}.py").exists()]
    return [
        ("terminal", {"command": f"cat {shlex.quote(str(LIBRARY / 'argparse.py'))}"}),
        ("read_result", {"ref": ref[1] if ref else "", "offset": 3000, "limit": 2000}),
        *(("read_file", {"path": path, "limit": _LINES}) for path in ("heapq.py", *modules)),
        ("recall", {"query": "heaps are arrays for which"}),
    ]


def _next_reply(messages: list[AnyMessage]) -> AIMessage:
    """The script keeps its place in the ids of its calls, so it holds no state and survives forks and restarts."""
    last = messages[-1]
    place = re.fullmatch(r"demo-(\d+)-\w+", last.tool_call_id) if isinstance(last, ToolMessage) else None
    position, tour = int(place[1]) + 1 if place else 0, _tour(text_of(last))
    if position < len(tour):
        name, arguments = tour[position]
        return AIMessage(
            "", tool_calls=[ToolCall(name=name, args=arguments, id=f"demo-{position}-{uuid.uuid4().hex[:6]}")]
        )
    found = next((line for line in text_of(last).splitlines() if "\tHeaps are" in line), text_of(last)[:200])
    return AIMessage(f'(Scripted answer.) recall found this in heapq.py: "{found.split(chr(9))[-1].strip()}"')


def _summary(messages: list[AnyMessage]) -> str:
    names = dict.fromkeys(re.findall(r"\b\w+\.py\b", text_of(messages[-1])))
    return f"(Scripted summary.) Files mentioned so far: {', '.join(names)}."


def demo_model() -> ScriptedModel:
    return ScriptedModel(script=_next_reply)


def demo_options() -> AgentOptions:
    """The user's own settings are not read: the demo is the same everywhere."""
    settings = Settings.model_construct().changed(
        {
            "context_window": WINDOW,
            "max_output_tokens": 500,
            "cwd": LIBRARY,
            "skip_context_files": True,
            "load_soul": False,
            "approve_commands": False,
            "download_vocabulary": False,
        }
    )
    return {
        "builtin_tools": ["terminal", "read_file"],
        "summary_model": ScriptedModel(script=_summary),
        "settings": settings,
    }
