"""Summaries that wait outside the checkpoint, between being written and entering the view."""

import json
import time
from typing import Any

from typing_extensions import TypedDict

from turngraph.state.events import SummaryUsage
from turngraph.storage.shelf import Shelf

FORMAT = 1
_LEASE_FORMAT = "lease 1"
KIND = "summaries"


class Written(TypedDict):
    """What came of asking for a summary."""

    version: int
    text: str
    rules: list[str]
    covers: int
    """The index of the first message that the summarizer did not see."""
    has_gap: bool
    error: str
    is_unreachable: bool
    """The key or the network failed, so the next step will fail too."""
    usage: SummaryUsage | None
    """None once an event has reported it."""


def reserve(shelf: Shelf, thread_id: str, key: str, seconds: float) -> None:
    """Take a lease on the summary, which tells other processes that it is being written."""
    shelf.put(KIND, thread_id, key, json.dumps({"version": _LEASE_FORMAT, "until": time.time() + seconds}).encode())


def renew(shelf: Shelf, thread_id: str, key: str, seconds: float) -> None:
    if _parsed(shelf.get(KIND, thread_id, key)).get("version") == _LEASE_FORMAT:
        reserve(shelf, thread_id, key, seconds)


def save(shelf: Shelf, thread_id: str, key: str, written: Written) -> None:
    """Deleting a thread takes its leases with it, so a summary that comes later leaves nothing behind."""
    if shelf.get(KIND, thread_id, key) is not None:
        shelf.put(KIND, thread_id, key, json.dumps(written).encode())


def state_of(shelf: Shelf, thread_id: str, key: str) -> tuple[Written | None, bool]:
    """The summary if it is written, and whether a lease on it still runs. One in another format is not used."""
    item = _parsed(shelf.get(KIND, thread_id, key))
    if item.get("version") == FORMAT:
        return item, False
    return None, item.get("version") == _LEASE_FORMAT and time.time() < item["until"]


def finished(shelf: Shelf, thread_id: str, prefix: str = "") -> dict[str, Written]:
    items = {key: _parsed(value) for key, value in shelf.entries(KIND, thread_id).items() if key.startswith(prefix)}
    return {key: item for key, item in items.items() if item.get("version") == FORMAT}


def _parsed(stored: bytes | None) -> Any:
    return json.loads(stored or "{}")


def delete(shelf: Shelf, thread_id: str, key: str) -> None:
    shelf.delete(KIND, thread_id, key)
