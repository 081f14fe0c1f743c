"""The step that needs no model and always fits, whatever the engine did."""

from dataclasses import replace
from itertools import accumulate

from turngraph.compression.engine import ContextEngine
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.plan.boundaries import current_user_messages, round_start
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.planning import Planner
from turngraph.compression.plan.pruning import KEPT_ARGUMENT_CHARS, Pruning
from turngraph.compression.text import abridge
from turngraph.compression.view.view import opening_system
from turngraph.models.tokens import count_message, count_messages
from turngraph.state.messages import is_pinned, media_of, opens_turn, payload_of, ref_of

STAGE = "last_resort"
BARE_HANDOFF_TOKENS = 140
MIN_HISTORY_TOKENS = BARE_HANDOFF_TOKENS * 1.5
"""With less than this left for history, no compaction can make a request fit."""
_OVERSIZE_SHARE = 0.3
_TARGET_SHARE = 0.75
_SCALES = (1, 1 / 2, 1 / 4, 1 / 16, 0)


def fitting_plan(engine: ContextEngine, job: CompactionJob, limit: int) -> CompactionPlan:
    """The engine's plan, unless it leaves the request over `limit`."""
    plan = engine.compress(job)
    if job.tokens(plan.record) <= limit:
        return plan
    plan_was_summarized = plan.summarize
    plan = make_fit(job, min(limit, job.fixed + int(job.room * _TARGET_SHARE)), limit)
    has_cut = plan.record.get("anchor") != job.record.get("anchor")
    return replace(plan, summarize=has_cut and (plan_was_summarized or engine.writes_summaries))


def make_fit(job: CompactionJob, target: int, limit: int) -> CompactionPlan:
    """Give up more, step by step, until the request is within `target`, or at the least within `limit`.

    Pinned messages go last but one. The user's current message is touched only if it would not fit by itself.
    """
    transcript = job.transcript
    start = len(opening_system(transcript))
    pinned = count_messages(message for message in transcript[start:] if is_pinned(message))
    spare = max(min(target, limit - pinned) - job.fixed, 0)
    target = min(target + pinned, limit)
    for scale in _SCALES:
        plan = _plan_at(job, scale, spare)
        # The last step drops the user's earlier words, which is worth it only if the request cannot fit otherwise.
        if job.tokens(plan.record) <= (limit if scale <= _SCALES[-2] else target):
            return plan
    plan = _plan_at(job, 0, spare, pinned=0)
    if not opens_turn(transcript[-1]) and job.tokens(plan.record) > job.limits.usable:
        return _plan_at(job, 0, spare, pinned=0, keeps_round=False)  # It has more calls than the window can list.
    left = int((limit - job.tokens(plan.record)) * _TARGET_SHARE)
    return _plan_at(job, 0, spare, pinned=left) if pinned and left > 0 else plan


def _plan_at(
    job: CompactionJob, scale: float, spare: int, pinned: int | None = None, keeps_round: bool = True
) -> CompactionPlan:
    transcript = job.transcript
    asked = current_user_messages(transcript)
    share = scale * min(spare / max(job.room, 1), 1)
    budgets = Budgets(share, with_extras=False, is_last_resort=True, summary=int(spare * scale / 4), pinned=pinned)
    planner = Planner(job, budgets)
    _abridge(planner.pruning, _oversize(job, asked), int(spare * _OVERSIZE_SHARE * max(scale, 1 / 16)))
    if scale < 1:
        newest = [i for i in range(round_start(transcript, len(transcript) - 1), len(transcript)) if i not in asked]
        may_shrink = [index for index in newest if pinned is not None or not is_pinned(transcript[index])]
        _abridge(planner.pruning, may_shrink, int(spare * scale / 2))
        planner.pruning.shorten_arguments(newest, int(KEPT_ARGUMENT_CHARS * scale))
    if not keeps_round:
        plan = planner.cut_at(len(transcript) - 1)
    elif "handoff" in job.record or planner.tail > planner.start:
        plan = planner.cut_at(planner.tail)
    else:
        plan = planner.pruned()
    return CompactionPlan(plan.record, [*plan.stages, STAGE])


def _oversize(job: CompactionJob, asked: list[int]) -> list[int]:
    """The largest of the user's current messages, as many as must give way for the rest to fit."""
    by_size = sorted(asked, key=lambda index: count_message(job.transcript[index]))
    spare = job.limits.usable - job.fixed - BARE_HANDOFF_TOKENS
    totals = accumulate(count_message(job.transcript[index]) for index in by_size)
    return [index for index, total in zip(by_size, totals, strict=True) if total > spare]


def _abridge(pruning: Pruning, indexes: list[int], budget: int) -> None:
    """Each message over its even share of `budget` becomes head, tail and a reference."""
    for index in indexes:
        message = pruning.transcript[index]
        if count_message(message) > (each := budget // len(indexes)):
            text = abridge(payload_of(message), each, ref_of(message), pruning.job.tool_names)
            no_media = {"no_media": True} if media_of(message) else {}
            pruning.replace(index, "abridge", even_pinned=True, text=text, **no_media)


def without_media(job: CompactionJob) -> CompactionPlan | None:
    """For a request refused for its bytes: all media but the newest go first, then that too."""
    pruning = Pruning(job)
    showing = [i for i in pruning.in_view if media_of(job.transcript[i]) and not pruning.has(i, "no_media")]
    for index in showing[:-1] or showing:
        pruning.replace(index, "strip_media", even_pinned=True, no_media=True)
    return CompactionPlan(pruning.applied_to(job.record), pruning.stages) if showing else None
