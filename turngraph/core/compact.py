"""The parts of a compaction that call no model: planning a smaller view, committing it, and rebuilding the prompt."""

from collections.abc import Sequence
from dataclasses import replace

from turngraph.compression.actions import exchanges_in
from turngraph.compression.engine import MIN_SAVING
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.notes.pinned import count_not_whole
from turngraph.compression.plan.boundaries import round_start
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.last_resort import fitting_plan, without_media
from turngraph.compression.plan.planning import Planner
from turngraph.compression.plan.pruning import is_rereading
from turngraph.compression.plan.summary import with_gap_noted
from turngraph.compression.view import handoff
from turngraph.compression.view.view import indexes_in_view, window_start
from turngraph.core import background
from turngraph.core import meter as meters
from turngraph.core.fitting import MAX_PASSES, cannot_shrink, with_space_for_history
from turngraph.core.model_input import NextRequest
from turngraph.core.opening import with_new_prompt
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.state.events import CompactionEvent, SummaryUsage
from turngraph.state.messages import ORIGIN, compaction_block
from turngraph.state.records import Compaction, Pass, StartedSummary, Trigger

REFUSALS: tuple[Trigger, ...] = ("overflow", "payload")
_BARELY_SMALLER = 0.98
_WORTH_PRUNING = 0.8
"""A compaction that is made only because it is free must shrink the request to this share."""
_SHARE_AFTER_A_REFUSAL = 0.75
"""The provider has shown our count to be wrong, so the request shrinks to this share of it at most."""
_NOTHING = "there is nothing to compress yet"
_REREADING = (
    "since the last compaction the model has mostly fetched again what compaction had hidden, so the work may not fit "
    "the window; split the task, raise compression_threshold or working_set_share, or use a larger window"
)
_GREW = (
    "{before} messages became {after} but the request grew, because the handoff quotes the conversation and adds a "
    "summary, which takes more than a few short messages did; nothing was lost, and a longer thread will shrink"
)
_PINNED_CUT = (
    "the window has no room for {count} of the pinned messages, so the model sees them only in part or not at all; "
    "pin less, or use a larger window"
)


def prune(run: Run, thread: ThreadState, trigger: Trigger, focus: str | None = None, why: str = "") -> Outcome[Pass]:
    """Have the engine plan a smaller view. The pass holds a draft if a summary is wanted, else it is finished."""
    if not thread.transcript:
        return conclude(run, thread, trigger, None, [], _NOTHING)
    if trigger == "manual":
        thread = thread.forgetting("cooldown_until")
    else:
        fixed = NextRequest(run, thread).fixed_tokens
        thread = with_space_for_history(run, thread.counting("passes"))
        if NextRequest(run, thread).fixed_tokens < fixed:
            return conclude(run, thread, trigger, None, ["rebuild_prompt"], "the prompt was cut to the smaller window")
    request = NextRequest(run, thread)
    if trigger == "requested":
        focus = requested_focus(run, thread) or None
    job = replace(request.job(trigger), focus=focus)
    under_way = None if trigger in ("manual", "requested") else background.progress(run, thread)
    if under_way and (under_way.written or not _has_just_begun(under_way.started, thread)):
        job = replace(job, summarized=(under_way.written or under_way.started)["covers"])
    if trigger == "provider" and (start := providers_compaction(run, thread)) is not None:
        draft = Planner(job, Budgets(with_extras=False)).cut_at(start).record
        record: Compaction = {**draft, "handoff": {**draft["handoff"], handoff.GAP: ""}}
        return conclude(run, thread, trigger, record, ["provider", "handoff"])
    if trigger == "payload" and (plan := without_media(job)):
        return conclude(run, thread, trigger, plan.record, plan.stages)

    plan = plan_for(request, job)
    size = job.tokens(plan.record)
    if trigger == "requested" and size > request.counted * (1 - MIN_SAVING):
        return conclude(run, thread, trigger, None, [], "the model asked for a compaction that would save too little")
    if trigger == "cold" and not plan.summarize and size > request.counted * _WORTH_PRUNING:
        return Outcome(thread, Pass(trigger=trigger, changed=False), "pruning would save too little")
    if size >= request.counted:
        if trigger in REFUSALS:
            raise cannot_shrink(why)
        if trigger != "manual":  # Tell the engine, as the next response would have, that this saved nothing.
            pressure = request.pressure(request.tokens, "response", request.tokens)
            thread = meters.with_engine_told(run, thread, pressure)
            return conclude(run, thread, trigger, plan.record, plan.stages)
        if not plan.summarize:
            return conclude(run, thread, trigger, None, [], _NOTHING)
    if not (plan.summarize and run.settings.model_summaries):
        return conclude(run, thread, trigger, plan.record, plan.stages)
    if thread.is_cooling_down or thread.meter.get("passes", 0) >= MAX_PASSES:
        note = "the request had to fit now, so no summary was asked for"
        return conclude(run, thread, trigger, plan.record, plan.stages, note)
    pending = Pass(trigger=trigger, focus=focus, draft=plan.record, stages=list(plan.stages))
    return Outcome(thread, pending, "pruning is not enough, so the middle is summarised")


def requested_focus(run: Run, thread: ThreadState) -> str | None:
    """The focus, which may be empty, if the model has called `compact` in the newest round. Otherwise None."""
    transcript = thread.transcript
    newest = exchanges_in(transcript, round_start(transcript, len(transcript) - 1), roles=run.setup.roles)
    calls = [each.action for each in newest if each.action.kind == "compact" and not each.failed]
    return calls[-1].target.strip() if calls else None


def _has_just_begun(started: StartedSummary, thread: ThreadState) -> bool:
    """If one large round has filled the window, pruning may spare the turn a wait as long as a whole summary."""
    return sum(message.type == "ai" for message in thread.transcript[started["stop"] :]) <= 1


def providers_compaction(run: Run, thread: ThreadState) -> int | None:
    """The index of the newest reply, if the provider compacted in it and the view does not start there yet."""
    transcript = thread.transcript
    index = next((i for i in reversed(range(len(transcript))) if transcript[i].type == "ai"), None)
    if index is None or not compaction_block(transcript[index]) or index <= window_start(transcript, thread.record):
        return None
    return index if transcript[index].response_metadata.get(ORIGIN) == run.provider.origin else None


def plan_for(request: NextRequest, job: CompactionJob) -> CompactionPlan:
    engine = request.run.engine
    size = request.counted
    if job.trigger not in REFUSALS:
        return fitting_plan(engine, job, job.limits.usable)
    limit = min(job.limits.usable, int(size * _SHARE_AFTER_A_REFUSAL))
    plan = fitting_plan(engine, job, limit)
    if job.tokens(plan.record) > size * _BARELY_SMALLER and size <= job.limits.usable:
        # No limit was learnt and there is no history to give up, so it is the user's own message that is too long.
        return fitting_plan(engine, replace(job, limits=replace(job.limits, usable=limit)), limit)
    return plan


def conclude(
    run: Run,
    thread: ThreadState,
    trigger: Trigger,
    record: Compaction | None,
    stages: Sequence[str],
    note: str = "",
    summary: SummaryUsage | None = None,
) -> Outcome[Pass]:
    """Commit `record` if it saves anything, and report what happened. With no record, the view stays as it is."""
    if not (under_way := background.progress(run, thread)) or under_way.written:
        thread = meters.without_started_summary(thread)
    before = NextRequest(run, thread)
    old = thread.record
    tokens_before = before.tokens
    messages_before = len(before.view.messages)
    must_save = trigger not in ("manual", "payload", "provider")
    if record is not None and must_save and before.job(trigger).tokens(record) >= before.counted:
        record = None
        note = note or "it would have saved nothing, so it was discarded"
    if record is not None:
        record = record if "summary" in stages else with_gap_noted(record, old, thread.transcript)
        thread = meters.after_compaction(thread, tokens_before, trigger in ("manual", "provider", "cold"))
        if is_rereading(thread.transcript, old):
            thread = meters.warn_once(run, thread, "rereading", _REREADING)
        if count := count_not_whole(thread.transcript, record):
            thread = meters.warn_once(run, thread, "pinned_cut", _PINNED_CUT.format(count=count))
        thread = replace(thread, compaction=record)
    after = NextRequest(run, thread)
    transcript = thread.transcript
    kept = set(indexes_in_view(transcript, thread.record))
    was_replaced = old.get("replacements", {})
    if after.tokens > tokens_before:
        grew = _GREW.format(before=messages_before, after=len(after.view.messages))
        note = f"{note}; {grew}" if note else grew
    event = CompactionEvent(
        type="compaction",
        trigger=trigger,
        changed=record is not None,
        stages=list(stages),
        tokens_before=tokens_before,
        tokens_after=after.tokens,
        messages_before=messages_before,
        messages_after=len(after.view.messages),
        removed=[transcript[index].id or "" for index in indexes_in_view(transcript, old) if index not in kept],
        shortened=[key for key, new in thread.record.get("replacements", {}).items() if new != was_replaced.get(key)],
        summary=summary,
        note=note,
    )
    run.emit(event)
    why = event["note"] or f"{tokens_before:,} tokens became {after.tokens:,}"
    return Outcome(thread, Pass(trigger=trigger, changed=event["changed"]), why)


def rebuild_prompt(run: Run, thread: ThreadState, finished: Pass) -> Outcome[None]:
    """A compaction loses the cache anyway, so this is when the prompt takes in new memory and edited files."""
    if finished.get("changed"):
        return Outcome(with_new_prompt(run, thread), None, "the prompt was rebuilt")
    return Outcome(thread, None, "the view did not change")
