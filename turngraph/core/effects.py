"""One body for the sync and the async form of a node or a hook.

Code that waits on a model or a tool is a generator: it yields each wait as an `Effect` and is sent the result.
Run async, the waits happen on the event loop and the work between them in a worker thread, so the loop never blocks.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig

T = TypeVar("T")


class Effect(NamedTuple):
    call: Callable[[], Any]
    acall: Callable[[], Awaitable[Any]]

    @classmethod
    def of(cls, owner: Any, method: str, *arguments: Any) -> "Effect":
        """Call a method, or its async form, whose name has an "a" before it."""
        return cls(lambda: getattr(owner, method)(*arguments), lambda: getattr(owner, f"a{method}")(*arguments))

    def within(self, surroundings: Callable[[], AbstractContextManager[Any]]) -> "Effect":
        def call() -> Any:
            with surroundings():
                return self.call()

        async def acall() -> Any:
            with surroundings():
                return await self.acall()

        return Effect(call, acall)

    def then(self, change: Callable[[Any], Any]) -> "Effect":
        async def acall() -> Any:
            return change(await self.acall())

        return Effect(lambda: change(self.call()), acall)


Steps = Generator[Effect, Any, T]

CALLERS_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar("loop", default=None)
"""In an async run, the event loop that the work between two effects may hand a coroutine to."""


def ask(
    model: Callable[[], Runnable[Any, Any]], messages: list[AnyMessage], config: RunnableConfig, **options: Any
) -> Effect:
    """`model` is called inside the effect, so that an error in binding it is handled like one in calling it."""
    return Effect(
        lambda: model().invoke(messages, config, **options), lambda: model().ainvoke(messages, config, **options)
    )


def pause(seconds: float) -> Effect:
    return Effect(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


async def in_own_thread(work: Callable[[], T]) -> T:
    """The thread is a daemon, so work that hangs holds up neither a cancellation nor the end of the process."""
    done: Future[T] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except BaseException as error:  # noqa: BLE001 - raised again in the task that waits
                done.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(done)


def steps_of(start: Callable[[], Any]) -> Steps[Any]:
    """Any node as a generator, whether or not it ever waits."""
    outcome = start()
    return (yield from outcome) if isinstance(outcome, Generator) else outcome


def _advance(steps: Steps[T], value: Any, error: Exception | None) -> Effect | list[T]:
    """The next effect, or the result in a list: `StopIteration` cannot cross from a thread into a future."""
    try:
        return steps.send(value) if error is None else steps.throw(error)
    except StopIteration as stop:
        return [stop.value]


def run_sync(steps: Steps[T], wait: Callable[[Effect], Any] = lambda effect: effect.call()) -> T:
    value = None
    error: Exception | None = None
    while isinstance(step := _advance(steps, value, error), Effect):
        try:
            value = wait(step)
            error = None
        except Exception as raised:  # noqa: BLE001 - thrown back into the node
            error = raised
    return step[0]


def run_detached(steps: Steps[T]) -> T | None:
    """In a thread of its own, where a model that is only async gets a loop. None if the work was cancelled."""
    with suppress(asyncio.CancelledError):
        return run_sync(steps, _wait_detached)
    return None


def _wait_detached(effect: Effect) -> Any:
    try:
        return effect.call()
    except NotImplementedError:
        return asyncio.run(_awaited(effect))
    except CancelledError:  # This one is an `Exception`, which the work would take for a failure of the model.
        raise asyncio.CancelledError from None


async def _awaited(effect: Effect) -> Any:
    return await effect.acall()


async def run_async(steps: Steps[T]) -> T:
    CALLERS_LOOP.set(asyncio.get_running_loop())
    value = None
    error: Exception | None = None
    while isinstance(step := await asyncio.to_thread(_advance, steps, value, error), Effect):
        try:
            value = await step.acall()
            error = None
        except Exception as raised:  # noqa: BLE001 - thrown back into the node
            error = raised
    return step[0]
