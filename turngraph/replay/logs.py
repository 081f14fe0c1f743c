"""What a caller may hand over as a log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph

from turngraph.errors import InputError
from turngraph.replay.reading import NothingToReplayError, script_in_file, script_in_list
from turngraph.replay.script import Log
from turngraph.replay.threads import read_thread
from turngraph.report.reader import reader_of
from turngraph.runtime.savers import address, thread_ids
from turngraph.settings import Settings
from turngraph.threads.find import AnyGraph, thread_id_of

Holder = AnyGraph | BaseCheckpointSaver[Any]
Thread = tuple[Holder, RunnableConfig] | tuple[Holder, RunnableConfig, str | None]
"""A graph or a checkpointer, and the config of one of its threads; then the agent's name, if there are several."""
Source = str | PathLike[str] | Sequence[BaseMessage | dict[str, Any]] | Thread
Sources = Source | BaseCheckpointSaver[Any] | Sequence[Source | BaseCheckpointSaver[Any]] | Mapping[str, Source]

_LOG_FILES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
_KINDS = "a log is a path, a list of messages, or for a thread (agent, config) or (checkpointer, config)"


def log_of(source: Source) -> Log:
    if isinstance(source, str | PathLike):
        return Log(Path(source).name, script_in_file(Path(source)))
    if _is_thread(source):
        graph, config, *name = source
        if not isinstance(source[1], Mapping) or len(name) > 1:
            raise InputError('a thread is given as (agent, {"configurable": {"thread_id": ...}})')
        thread_id_of(config)  # A config with no thread gets our error, and not the checkpointer's.
        if isinstance(graph, BaseCheckpointSaver):
            graph = reader_of(graph, config, Settings())
        return read_thread(graph, config, name[0] if name else None)
    if holds_threads(source):
        raise InputError("an agent or a checkpointer has many threads, so give the config of one: (agent, config)")
    if isinstance(source, Mapping | bytes) or not hasattr(source, "__iter__"):
        raise InputError(f"{_KINDS}, not {type(source).__name__}")
    messages: Any = source
    return Log("a recording", script_in_list(messages))


def logs_of(sources: Sources) -> dict[str, Log]:
    """By name. A folder or a checkpointer stands for the logs in it. A second log of the same name gets a number."""
    if isinstance(sources, Mapping):
        named = [(str(name), log_of(source)) for name, source in sources.items()]
    else:
        named = [(log.title, log) for source in _listed(sources) for log in _logs_in(source)]
    if not named:
        raise InputError(f"there is no log to replay; {_KINDS}")
    logs: dict[str, Log] = {}
    for name, log in named:
        candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, len(named) + 1))
        logs[next(candidate for candidate in candidates if candidate not in logs)] = log
    return logs


def holds_threads(value: object) -> bool:
    return isinstance(value, Pregel | RemoteGraph | BaseCheckpointSaver)


def _is_thread(source: object) -> TypeGuard[Thread]:
    return isinstance(source, tuple) and len(source) > 1 and holds_threads(source[0])


def _listed(sources: Any) -> list[Any]:
    is_one = isinstance(sources, str | PathLike) or _is_thread(sources) or not hasattr(sources, "__iter__")
    given = [sources] if is_one else list(sources)
    if given and isinstance(given[0], BaseMessage | Mapping):
        return [given]
    return given


def _logs_in(source: Source | BaseCheckpointSaver[Any]) -> Iterator[Log]:
    if isinstance(source, BaseCheckpointSaver):
        for thread_id in sorted(thread_ids(source)):
            with suppress(NothingToReplayError):  # Pass over a thread whose first request failed, for example.
                yield log_of((source, address(thread_id)))
    elif isinstance(source, str | PathLike) and Path(source).is_dir():
        if not (files := sorted(path for path in Path(source).iterdir() if path.name.endswith(_LOG_FILES))):
            raise InputError(f"{source}: the folder has no file that ends in {', '.join(_LOG_FILES)}")
        yield from map(log_of, files)
    else:
        yield log_of(source)
