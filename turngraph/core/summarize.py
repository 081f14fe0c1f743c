"""The costly part of a compaction: a model summarises what the draft takes out of view, if it can, ahead of time."""

import time

from turngraph.compression.plan.summary import SMALLEST_SUMMARY_TOKENS
from turngraph.core import background
from turngraph.core.compact import REFUSALS, conclude, plan_for, prune, rebuild_prompt
from turngraph.core.decide import trigger_ahead
from turngraph.core.effects import Steps
from turngraph.core.model_input import NextRequest, Sender
from turngraph.core.spending import limit_reached, require_price
from turngraph.core.summary_job import SummaryJob, space_for_summary
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.state.events import summary_notice, warning
from turngraph.state.records import Pass, Trigger
from turngraph.storage.summaries import Written

_MUST_FIT_NOW = ("full", *REFUSALS)


def compact(
    run: Run, thread: ThreadState, sender: Sender, trigger: Trigger, focus: str | None = None, why: str = ""
) -> Steps[ThreadState]:
    """A whole compaction at once, for a caller that has no node for each part."""
    outcome = prune(run, thread, trigger, focus, why)
    if "draft" in outcome.value:
        outcome = yield from summarize(run, outcome.thread, outcome.value, sender)
    return rebuild_prompt(run, outcome.thread, outcome.value).thread


def summarize_ahead(run: Run, thread: ThreadState, sender: Sender, is_answer: bool) -> Steps[ThreadState]:
    """After a reply, while the cache is warm: start the summary that the next few steps will need."""
    if not run.settings.background_summaries or (is_answer and not run.has_next_turn):
        return thread
    if not (run.summary_provider or run.provider.protocol or run.engine.writes_summaries):
        return thread  # An unknown model may be a script with a fixed order.
    if not (trigger := trigger_ahead(run, thread)):
        return thread
    request = NextRequest(run, thread.noting(looked_ahead=True))
    plan = plan_for(request, request.job(trigger))
    if not plan.summarize or space_for_summary(request, plan.record) < SMALLEST_SUMMARY_TOKENS:
        return request.thread
    return (yield from background.start(SummaryJob(request, plan.record, trigger), sender))


def summarize(run: Run, thread: ThreadState, pending: Pass, sender: Sender) -> Steps[Outcome[Pass]]:
    trigger = pending.get("trigger", "manual")
    draft = pending.get("draft")
    stages = pending.get("stages", [])
    if not draft:
        return conclude(run, thread, trigger, None, stages, "there was no draft to summarise")
    job = SummaryJob(NextRequest(run, thread), draft, trigger, pending.get("focus"))
    if space_for_summary(job.request, draft) < SMALLEST_SUMMARY_TOKENS:
        return conclude(run, thread, trigger, draft, stages, "the window has no room for a summary")
    require_price(run.settings, (run.summary_provider or run.provider).name)
    if limit_reached(run, thread):
        return conclude(run, thread, trigger, draft, stages, "a spend limit is reached, so no summary was asked for")
    if trigger in ("manual", "requested") or not run.settings.background_summaries:
        return _applied(job, thread, (yield from job.write(sender)), stages, "")

    was_started = background.progress(run, thread) is not None
    if not was_started:
        thread = yield from background.start(job, sender)
    progress = background.progress(run, thread)
    how = "the summary was ready" if was_started else ""
    if not progress or not progress.written:
        if trigger not in _MUST_FIT_NOW and job.request.tokens <= job.request.limits.usable:
            why = "the request still fits, so the turn does not wait for the summary"
            return Outcome(thread, Pass(trigger=trigger, changed=False), why)
        how = "the window is full, so the turn waited for the summary"
        run.emit(summary_notice("waiting", "the window is full, so the turn is waiting for a summary"))
        if progress:
            yield background.wait_for(run, progress.started)
            progress = background.progress(run, thread)
    if not progress or not progress.written:
        return _applied(job, thread, (yield from job.write(sender)), stages, how)
    background.mark_reported(run, progress.started["key"], progress.written)
    return _applied(job, thread, progress.written, stages, how)


def _applied(job: SummaryJob, thread: ThreadState, written: Written, stages: list[str], how: str) -> Outcome[Pass]:
    run = job.request.run
    trigger = job.trigger
    draft = job.draft
    usage = written["usage"]
    if written["error"]:
        thread = thread.noting(cooldown_until=time.time() + run.settings.summary_cooldown_seconds)
        # With a bad key or no network the next step fails too, so cutting the history would gain nothing.
        is_abandoned = written["is_unreachable"] and trigger not in REFUSALS and thread.meter.get("passes", 0) < 2
        result = "the view is unchanged" if is_abandoned else "the model-free handoff is used"
        note = f"the summary failed ({written['error']}), so {result}"
        run.emit(warning("summary_failed", note))
        return conclude(run, thread, trigger, None if is_abandoned else draft, stages, note, usage)
    outcome = conclude(run, thread, trigger, job.record_with(written), [*stages, "summary"], summary=usage)
    return Outcome(outcome.thread, outcome.value, f"{how}; {outcome.why}" if how else outcome.why)
