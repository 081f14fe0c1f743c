"""What `ask_aside` has spent on a thread. It is kept on the shelf, since an aside never changes the thread's state."""

import json
import uuid

from turngraph.state.events import ModelUsage
from turngraph.storage.shelf import Shelf

ASIDES = "asides"
_FORMAT = 1


def record(shelf: Shelf, thread_id: str, agent: str, usage: ModelUsage) -> None:
    item = {"version": _FORMAT, "agent": agent, "usage": usage}
    shelf.put(ASIDES, thread_id, uuid.uuid4().hex, json.dumps(item).encode())


def usage_of(shelf: Shelf, thread_id: str, agent: str) -> list[ModelUsage]:
    items = map(json.loads, shelf.entries(ASIDES, thread_id).values())
    return [item["usage"] for item in items if item["agent"] == agent]
