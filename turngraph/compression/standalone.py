"""The compression rules on a plain list of messages, with no graph and no model of ours."""

from collections.abc import Iterable

from langchain_core.messages import AnyMessage, MessageLikeRepresentation

from turngraph.compression.engine import ContextEngine
from turngraph.compression.engines import engine_named
from turngraph.compression.job import CompactionJob, limits_for
from turngraph.compression.plan import summary
from turngraph.compression.plan.last_resort import fitting_plan
from turngraph.compression.summary_request import accepted_from_engine, request_for
from turngraph.compression.text import abridge
from turngraph.compression.view.adapting import with_user_inside_results
from turngraph.compression.view.view import opening_system, view_of, window_start
from turngraph.errors import InputError, SettingsError
from turngraph.models.tokens import count_messages
from turngraph.settings import Settings
from turngraph.state.messages import with_ids
from turngraph.state.records import Compaction


def compact_messages(
    messages: Iterable[MessageLikeRepresentation], settings: Settings, engine: ContextEngine | None = None
) -> list[AnyMessage]:
    """What the model would see after one compaction at `settings.context_window`. The input is left as it is."""
    if settings.context_window is None:
        raise SettingsError("compact_messages has no model to ask, so it needs Settings(context_window=...)")
    if not (transcript := with_ids(list(messages))):
        return []
    system = opening_system(transcript)
    limits = limits_for(settings.context_window, settings.max_output_tokens, settings, {})
    job = CompactionJob(transcript, {}, limits, settings, "threshold", count_messages(system))
    engine = engine or engine_named(settings.context_engine)
    plan = fitting_plan(engine, job, limits.usable)
    is_summarized = plan.summarize and engine.writes_summaries and settings.model_summaries
    record = _with_own_summary(engine, job, plan.record) if is_summarized else plan.record
    if job.tokens(record) >= job.tokens({}):
        record = {}
    return [*system, *with_user_inside_results(view_of(transcript, record))]


def _with_own_summary(engine: ContextEngine, job: CompactionJob, draft: Compaction) -> Compaction:
    """With no thread to keep going, a failure of the engine is raised."""
    if summary.space_for_summary(job, draft) < summary.SMALLEST_SUMMARY_TOKENS:
        return draft
    request = request_for(job, draft)
    try:
        text, rules = accepted_from_engine(engine.write_summary(request), job.redact)
    except summary.UnusableSummary as error:
        raise InputError(f"{type(engine).__name__} wrote no summary: {error}") from None
    text = abridge(text, int(request.max_tokens * summary.SUMMARY_OVERRUN))
    return summary.with_new_summary(job, draft, text, rules, window_start(job.transcript, draft), has_gap=False)
