"""Summaries that are written while the turn goes on.

The worker writes only to the shelf, where it holds a lease that it renews. The thread's counters name the summary that
is under way, so whichever process takes the next step finds it, and starts no other while the lease lasts.
"""

import asyncio
import contextvars
import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig

from turngraph.compression.logs import log_error
from turngraph.core import meter as meters
from turngraph.core.effects import Effect, Steps, in_own_thread, run_detached
from turngraph.core.model_input import NextRequest, Sender
from turngraph.core.summary_job import SummaryJob, key_of, key_prefix
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import StorageError
from turngraph.state.events import summary_notice
from turngraph.state.records import StartedSummary
from turngraph.storage import summaries
from turngraph.storage.summaries import Written

MAX_RUNNING = 8
"""In one process. A thread that finds no place tries again at its next step."""
HEAD_START_SECONDS = 0.25
"""A model that answers within this, as a scripted one does, has its calls in the same order as with no background."""
MAX_SECONDS = 300
"""A summary that takes longer is given up, and asked for again when it is needed."""
LEASE_SECONDS = 10
_RENEW_SECONDS = 3
_POLL_SECONDS = 0.05

_running: dict[tuple[str, str], threading.Event] = {}
_running_lock = threading.Lock()


class Progress(NamedTuple):
    started: StartedSummary
    written: Written | None
    """None while a worker is still writing it."""


def progress(run: Run, thread: ThreadState) -> Progress | None:
    """None if no summary was started, or if it was lost, or if the messages that it read have changed since."""
    started = thread.meter.get("started_summary")
    if not started or started["key"] != key_of(run, thread, started["stop"]):
        return None
    if (run.thread_id, started["key"]) in _running:
        return Progress(started, None)
    with suppress(StorageError):
        written, is_leased = summaries.state_of(run.shelf, run.thread_id, started["key"])
        if written or is_leased:
            return Progress(started, written)
    return None


def without_lost_summary(run: Run, thread: ThreadState) -> ThreadState:
    """At the start of a turn: stop waiting for a summary that nobody is writing, and report those that went unused."""
    if not run.settings.background_summaries or not thread.meter.get("steps"):
        return thread
    if not progress(run, thread):
        thread = meters.without_started_summary(thread)
    report_unused(run, thread)
    return thread


def start(job: SummaryJob, sender: Sender) -> Steps[ThreadState]:
    """Nothing is started if there is no place for another worker, or if the shelf fails."""
    run = job.request.run
    name = (run.thread_id, job.started["key"])
    noted = job.request.thread.noting(started_summary=job.started)
    if (earlier := progress(run, noted)) and not (earlier.written and earlier.written["error"]):
        return noted  # A step that failed had started this very summary.
    thread = meters.without_started_summary(job.request.thread)
    report_unused(run, thread)
    with _running_lock:
        if len(_running) >= MAX_RUNNING:
            return thread
        ended = _running[name] = threading.Event()
    try:
        summaries.reserve(run.shelf, *name, LEASE_SECONDS)
    except StorageError:
        _end(name, ended)
        return thread
    config = _outliving_the_run(run.config())
    apart = replace(run, shelf=run.shelf.outliving_the_run(), emit=lambda _: None, config=lambda: config)
    job = replace(job, request=NextRequest(apart, thread.with_transcript(list(thread.transcript))))
    for work, arguments in ((_write, (job, sender, name, ended)), (_keep_lease, (apart, name, ended))):
        in_context = contextvars.copy_context().run
        threading.Thread(target=in_context, args=(work, *arguments), name="turngraph-summary", daemon=True).start()
    run.emit(summary_notice("started", "a summary is being written in the background"))
    yield _waiting(run, job.started, HEAD_START_SECONDS)
    return noted


def _outliving_the_run(config: RunnableConfig) -> RunnableConfig:
    """The caller's callbacks see the call as a run of its own, so that they can bill it. Its streams see nothing."""
    callbacks = config.get("callbacks")
    handlers = callbacks if isinstance(callbacks, list) else getattr(callbacks, "inheritable_handlers", ())
    return {**config, "callbacks": [handler for handler in handlers if not hasattr(handler, "tap_output_aiter")]}


def _write(job: SummaryJob, sender: Sender, name: tuple[str, str], ended: threading.Event) -> None:
    run = job.request.run
    try:
        written = run_detached(job.write(sender))
        with _running_lock:  # No renewal of the lease may follow this.
            ended.set()
            if written:
                summaries.save(run.shelf, *name, written)
    except Exception as error:  # noqa: BLE001 - the checkpointer may have been closed since the run ended
        log_error("a background summary was lost", error, run.setup.redactor, logging.INFO)
    finally:
        _end(name, ended)


def _keep_lease(run: Run, name: tuple[str, str], ended: threading.Event) -> None:
    deadline = time.monotonic() + MAX_SECONDS
    while not ended.wait(_RENEW_SECONDS) and time.monotonic() < deadline:
        with _running_lock, suppress(StorageError):
            if not ended.is_set():
                summaries.renew(run.shelf, *name, LEASE_SECONDS)
    _end(name, ended)


def _end(name: tuple[str, str], ended: threading.Event) -> None:
    with _running_lock:
        ended.set()
        if _running.get(name) is ended:
            del _running[name]


def wait_for(run: Run, started: StartedSummary) -> Effect:
    """A caller who cancels the wait has given the summary up, so a resume asks for a new one."""
    name = (run.thread_id, started["key"])
    waiting = _waiting(run, started, MAX_SECONDS)

    def give_up() -> None:
        if ended := _running.get(name):
            _end(name, ended)
        with suppress(StorageError):
            summaries.renew(run.shelf, *name, 0)

    def call() -> None:
        try:
            waiting.call()
        except KeyboardInterrupt:
            give_up()
            raise

    async def acall() -> None:
        try:
            await waiting.acall()
        except asyncio.CancelledError:
            await in_own_thread(give_up)
            raise

    return Effect(call, acall)


def _waiting(run: Run, started: StartedSummary, seconds: float) -> Effect:
    name = (run.thread_id, started["key"])

    def wait() -> None:
        deadline = time.monotonic() + seconds
        if ended := _running.get(name):
            if ended.wait(seconds):
                _end(name, ended)
            return
        with suppress(StorageError):  # Another process is writing it.
            while time.monotonic() < deadline and summaries.state_of(run.shelf, *name)[1]:
                time.sleep(_POLL_SECONDS)

    return Effect(wait, lambda: in_own_thread(wait))


def mark_reported(run: Run, key: str, written: Written) -> None:
    """The text stays until the next turn, since the step that uses it may yet fail and be run again."""
    with suppress(StorageError):
        summaries.save(run.shelf, run.thread_id, key, {**written, "usage": None})


def report_unused(run: Run, thread: ThreadState) -> None:
    """Clear the shelf of finished summaries that the thread is not waiting for, and report what they cost."""
    started = thread.meter.get("started_summary")
    with suppress(StorageError):
        for key, written in summaries.finished(run.shelf, run.thread_id, key_prefix(run, thread)).items():
            if not started or key != started["key"]:
                summaries.delete(run.shelf, run.thread_id, key)
                if written["usage"]:
                    message = "a summary was not used, because the thread changed while it was being written"
                    run.emit(summary_notice("unused", message, written["usage"]))
