"""The start of a turn: settle the model's window, and build the system prompt unless the thread has one."""

from dataclasses import replace

from turngraph.compression.plan.last_resort import MIN_HISTORY_TOKENS
from turngraph.core import background
from turngraph.core import meter as meters
from turngraph.core.model_input import NextRequest
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.models.tokens import fetch_vocabulary_in_background
from turngraph.prompt.builder import PromptBuilder, has_caller_text, today, with_caller_text, wording_of
from turngraph.prompt.environment import working_folder
from turngraph.state.events import warning
from turngraph.state.messages import spill_of
from turngraph.storage.results import copy_results
from turngraph.tools.schemas import name_of_tool


def open_turn(run: Run, thread: ThreadState, *, hooks_come_later: bool = False) -> Outcome[None]:
    """With `hooks_come_later`, middleware has yet to choose the model and to mask the messages."""
    meter = thread.meter
    if run.settings.download_vocabulary:
        fetch_vocabulary_in_background()
    thread = meters.with_engine_state(run, thread, meters.engine_state(run, thread))
    if meter.get("thread") != run.thread_id:
        copy_results(run.shelf, run.thread_id, filter(None, map(spill_of, thread.transcript)))
    thread = meters.at_turn_start(run, thread).noting(thread=run.thread_id)
    if not hooks_come_later or meter.get("model", run.provider.name) == run.provider.name:
        thread = settle_model(run, thread)
    if thread.compaction and not thread.record:
        thread = replace(thread, compaction={})
        message = "the first message that the last compaction kept was removed, so the view starts over"
        run.emit(warning("record_dropped", message))
    if not meter.get("steps"):
        for problem in run.setup.toolbox.problems(run.tools):
            run.emit(warning("tool_schema", problem))
        if run.setup.rivals_warning:
            run.emit(warning("rival_middleware", run.setup.rivals_warning))
    if not hooks_come_later:
        thread = background.without_lost_summary(run, thread)
    folder = working_folder(run.setup.backend, run.settings.cwd)
    if thread.prompt and (before := thread.prompt.get("folder")) not in (None, folder) and folder:
        run.emit(warning("folder_changed", f"this thread last ran in {before}; its prompt now describes {folder}"))
    elif _prompt_serves(run, thread):
        prompt = thread.prompt
        text = run.setup.system_prompt or ""
        if prompt and not has_caller_text(prompt, text):
            return Outcome(replace(thread, prompt=with_caller_text(prompt, text)), None, "system_prompt has changed")
        return Outcome(thread, None, "the stored prompt is reused")
    return Outcome(with_new_prompt(run, thread), None, "the prompt was built")


def settle_model(run: Run, thread: ThreadState) -> ThreadState:
    """Find the window of the run's model: at the start of each turn, and whenever middleware has switched models."""
    model = run.provider.name
    thread = meters.for_model(thread, model)
    meter = thread.meter
    window = run.settings.context_window or run.provider.window() or meter.get("window")
    if window is None:
        window = run.provider.default_window
        message = f"the window of {model} is unknown, so {window:,} tokens are assumed"
        run.emit(warning("default_window", f"{message}; set context_window to the real size"))
    if window != meter.get("window"):  # What refusals taught holds only for the window that was assumed then.
        thread = thread.forgetting("learned").noting(window=window)
    if "window" in thread.learned and not meter.get("turn_steps") and not meter.get("refusals"):
        learned_window_too_small = NextRequest(run, thread).history_capacity <= MIN_HISTORY_TOKENS
        if learned_window_too_small:  # Forget it; the next request tests the limit again.
            thread = thread.forgetting("learned")
    return thread


def _prompt_serves(run: Run, thread: ThreadState) -> bool:
    prompt = thread.prompt
    if prompt is None or prompt.get("wording", 0) != wording_of(run.setup.identity, run.setup.toolbox.names):
        return False
    if prompt.get("is_incomplete") and not thread.meter.get("turn_steps"):
        return False
    return (prompt["model"], prompt["memory_namespace"]) == (run.prompt_model, run.user.label)


def prompt_builder(run: Run, thread: ThreadState) -> PromptBuilder:
    setup = run.setup
    return PromptBuilder(
        run.settings,
        run.prompt_model,
        NextRequest(run, thread).limits.window,
        {*setup.toolbox.core, *map(name_of_tool, run.tools), *run.catalog.tools},
        is_middleware=setup.is_middleware,
        identity=setup.identity,
        tool_names=setup.toolbox.names,
        system_prompt=setup.system_prompt,
        backend=setup.backend,
        guidance=setup.guidance,
        memory=run.memory,
        shows_memory=setup.has_memory,
        memory_namespace=run.user.label,
        external_memory=setup.external_memory,
        thread_id=run.thread_id,
        started=thread.prompt["started"] if thread.prompt else today(),
    )


def with_new_prompt(run: Run, thread: ThreadState) -> ThreadState:
    builder = prompt_builder(run, thread)
    if (prompt := builder.build()) == thread.prompt:
        return thread
    for notice in builder.warnings:
        run.emit(notice)
    return replace(thread, prompt=prompt)
