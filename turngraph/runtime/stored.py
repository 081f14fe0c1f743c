"""The state as it is stored, and as the code reads it.

LangGraph streams every key of the state, so the system prompt is kept on the shelf, and the state holds its hash.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from turngraph.core.request_log.format import packed, unpacked
from turngraph.errors import StorageError
from turngraph.runtime.channels import StateUpdate
from turngraph.state.caches import ThreadCache
from turngraph.state.events import upgraded_events
from turngraph.state.messages import as_json, content_hash
from turngraph.state.records import STATE_VERSION
from turngraph.storage.shelf import Shelf

_KIND = "prompts"
_REF = "ref"
_PROMPTS = {"cached_prompt": "text", "context_frame": "system"}
"""The keys of the state that hold a system prompt, and the field in which each does."""
_CACHED_CHARS = 20_000_000


class _Text(NamedTuple):
    json: str
    value: Any
    thread_ids: tuple[str]


_texts: ThreadCache[_Text] = ThreadCache(_CACHED_CHARS, lambda text: len(text.json) + 1000)


def upgraded(state: Mapping[str, Any], engine_name: str = "") -> dict[str, Any]:
    """A state of any released format in today's. Nothing else knows an old shape. `engine_name` is the agent's own."""
    state = dict(state)
    meter = state.get("context_meter") or {}
    prompt = state.get("cached_prompt") or {}
    version = meter.get("version", STATE_VERSION)
    if version > STATE_VERSION:
        raise StorageError(f"this thread has state format {version}, which needs a newer turngraph")
    if version < STATE_VERSION:
        state["context_meter"] = {"engine_name": engine_name, **meter, "version": STATE_VERSION}
        if prompt.get("memory_namespace"):
            state["context_meter"]["owner_label"] = prompt["memory_namespace"]
    if "text" in prompt and "around_caller" not in prompt:  # It serves the open turn, and is built again for the next.
        state["cached_prompt"] = {**prompt, "around_caller": [len(prompt["text"]), 0], "wording": -1}
    if events := state.get("context_events"):
        state["context_events"] = upgraded_events(events)
    return state


def with_prompts(state: Mapping[str, Any], shelf: Shelf) -> dict[str, Any]:
    """A prompt that the shelf has lost is left out, and is then built again."""
    state = dict(state)
    for key, field in _PROMPTS.items():
        if _REF in (record := state.get(key) or {}):
            text = _read(shelf, record[_REF])
            rest = {name: value for name, value in record.items() if name != _REF}
            state[key] = {} if text is None else {**rest, field: text}
    return state


def with_logged_prompts(state: Mapping[str, Any], shelf: Shelf) -> dict[str, Any]:
    """Also those in the log of requests, which only a reader of past requests needs."""
    state = with_prompts(state, shelf)
    log = state.get("context_requests") or ()
    if any(_REF in entry for entry in log):
        state["context_requests"] = [_with_system(entry, shelf) if _REF in entry else entry for entry in log]
    return state


def _with_system(entry: Mapping[str, Any], shelf: Shelf) -> Mapping[str, Any]:
    if (system := _read(shelf, entry[_REF])) is None:
        return entry
    rest = {name: value for name, value in entry.items() if name != _REF}
    return {**rest, "details": packed({**unpacked(entry["details"]), "system": unpacked(system)})}


def holds_a_prompt(state: Mapping[str, Any], key: str) -> bool:
    return key in _PROMPTS and _PROMPTS[key] in (state.get(key) or {})


def without_prompts(update: StateUpdate, shelf: Shelf) -> StateUpdate:
    stored: dict[str, Any] = dict(update)
    for key, field in _PROMPTS.items():
        if holds_a_prompt(stored, key):
            record = dict(stored[key])
            stored[key] = {_REF: _write(shelf, record.pop(field)), **record}
    if entries := update.get("context_requests"):
        stored["context_requests"] = [_without_system(entry, shelf) for entry in entries]
    return cast(StateUpdate, stored)


def _without_system(entry: Mapping[str, Any], shelf: Shelf) -> Mapping[str, Any]:
    details = unpacked(entry["details"])
    if "system" not in details:
        return entry
    ref = _write(shelf, packed(details["system"]))
    # The stand-in is what a reader gets who cannot reach the shelf, such as the client of a server.
    details["system"] = {"id": None}
    return {**entry, "details": packed(details), _REF: ref}


def _write(shelf: Shelf, value: Any) -> str:
    text = as_json(value)
    ref = content_hash(text)[:32]
    shelf.put(_KIND, shelf.thread_id, ref, text.encode(errors="surrogatepass"))
    _texts.put((shelf.thread_id, ref), _Text(text, value, (shelf.thread_id,)))
    return ref


def _read(shelf: Shelf, ref: str) -> Any:
    if known := _texts.get((shelf.thread_id, ref)):
        return known.value
    if (stored := shelf.get(_KIND, shelf.thread_id, ref)) is None:
        return None
    text = stored.decode(errors="surrogatepass")
    known = _Text(text, json.loads(text), (shelf.thread_id,))
    _texts.put((shelf.thread_id, ref), known)
    return known.value
