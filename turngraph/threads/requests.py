"""What the model was sent at a past step."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig

from turngraph.core.request_log.reading import Request, requests_in
from turngraph.errors import InputError
from turngraph.threads.find import Agent, AnyGraph, read_agent, thread_id_of, values_at

__all__ = ["Request", "arequest_at", "request_at", "requests_in_state", "requests_of"]
_NOT_LOGGED = "This step's request was not logged, or the log was dropped when text was erased."


def request_at(agent: AnyGraph, config: RunnableConfig, step: int, name: str | None = None) -> Request:
    """The request of one step. Steps count from 1, as in the report, and -1 is the last.

    `name` picks among the agents that are embedded in a larger graph.
    """
    return next(requests_in_state(agent, config, *read_agent(agent, config, name), step))


async def arequest_at(agent: AnyGraph, config: RunnableConfig, step: int, name: str | None = None) -> Request:
    """`request_at`, for async callers."""
    return await asyncio.to_thread(request_at, agent, config, step, name)


def requests_of(agent: AnyGraph, config: RunnableConfig, name: str | None = None) -> Iterator[Request]:
    """Every request of a thread, oldest first. A message that several of them share is one object."""
    return requests_in_state(agent, config, *read_agent(agent, config, name))


def requests_in_state(
    graph: AnyGraph, config: RunnableConfig, agent: Agent, state: Mapping[str, Any], step: int | None = None
) -> Iterator[Request]:
    """For a caller that has read the thread already."""
    log = state.get("context_requests") or []
    steps = (state.get("context_meter") or {}).get("steps", 0)
    steps = max([steps, *(entry["step"] for entry in log)])
    if step is not None:
        if isinstance(step, bool) or not isinstance(step, int) or not 0 < abs(step) <= steps:
            has = f"steps 1 to {steps:,}" if steps else "no steps"
            raise InputError(f"there is no step {step!r}: thread {thread_id_of(config)!r} has {has}")
        step = step if step > 0 else steps + 1 + step

    def messages_at(checkpoints: Mapping[str, str]) -> list[AnyMessage]:
        return [m for at in checkpoints.items() for m in values_at(graph, config, *at).get("messages", [])]

    unlogged = set(range(1, steps + 1) if step is None else [step]) - {entry["step"] for entry in log}
    earlier = (Request(number, "", [], [], {}, False, _NOT_LOGGED) for number in sorted(unlogged))
    return chain(earlier, requests_in(log, state.get("messages", []), messages_at, step))
