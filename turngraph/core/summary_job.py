"""One summary to write, as a value: what it reads, how long it may be, and a key that any edit changes."""

from dataclasses import dataclass, replace
from functools import cached_property

from turngraph.compression.job import CompactionJob
from turngraph.compression.plan import summary as summaries
from turngraph.compression.plan.summary import (
    SUMMARY_OVERRUN,
    UnusableSummary,
    unsummarized,
)
from turngraph.compression.summary_request import request_for
from turngraph.compression.text import abridge
from turngraph.compression.view import handoff
from turngraph.compression.view.view import window_start
from turngraph.core.effects import Steps
from turngraph.core.model_input import NextRequest, Sender
from turngraph.core.summarizer import EngineSummarizer, Summarizer, Summary
from turngraph.core.thread import Run, ThreadState
from turngraph.models.failures import classify
from turngraph.state.messages import content_hash, fingerprint
from turngraph.state.records import Compaction, StartedSummary, Trigger
from turngraph.storage.summaries import FORMAT, Written


def key_prefix(run: Run, thread: ThreadState) -> str:
    """Sub-agents and embedded agents share their parent's thread, and must leave each other's summaries alone."""
    return content_hash(f"{run.setup.name} {[message.id for message in thread.transcript[:1]]}")[:8]


def key_of(run: Run, thread: ThreadState, stop: int, focus: str | None = None) -> str:
    messages = thread.transcript[unsummarized(thread.transcript, thread.record).start : stop]
    read = [thread.record.get("handoff", {}).get(handoff.SUMMARY), focus, *((m.id, fingerprint(m)) for m in messages)]
    return key_prefix(run, thread) + content_hash(str(read))[:24]


def space_for_summary(request: NextRequest, draft: Compaction) -> int:
    return summaries.space_for_summary(request.job("manual"), draft)


@dataclass(frozen=True)
class SummaryJob:
    request: NextRequest
    draft: Compaction
    trigger: Trigger
    focus: str | None = None

    @cached_property
    def started(self) -> StartedSummary:
        thread = self.request.thread
        stop = len(thread.transcript)
        covers = window_start(thread.transcript, self.draft)
        key = key_of(self.request.run, thread, stop, self.focus)
        return {"key": key, "stop": stop, "covers": covers, "trigger": self.trigger}

    @cached_property
    def _compaction(self) -> CompactionJob:
        return replace(self.request.job(self.trigger), focus=self.focus)

    def write(self, sender: Sender) -> Steps[Written]:
        run = self.request.run
        wanted = request_for(self._compaction, self.draft)
        summarizer = (
            EngineSummarizer(run)
            if run.engine.writes_summaries
            else Summarizer(self.request, sender, wanted.max_tokens)
        )
        summary = Summary("", [])
        error = ""
        is_unreachable = False
        try:
            summary = yield from summarizer.summary_of(wanted)
        except Exception as raised:  # noqa: BLE001 - any provider's; the thread must go on
            failure = classify(raised)
            error = run.setup.redactor(failure.message) or type(raised).__name__
            is_unreachable = failure.kind in ("authentication", "network") and not isinstance(raised, UnusableSummary)
        transcript = self.request.thread.transcript
        read = [index + 1 for index, message in enumerate(transcript) if message.id in summary.also_read]
        return Written(
            version=FORMAT,
            text=abridge(summary.text, int(wanted.max_tokens * SUMMARY_OVERRUN)),
            rules=summary.rules,
            covers=max([*read, self.started["covers"]]),
            has_gap=wanted.has_gap,
            error=error,
            is_unreachable=is_unreachable,
            usage=summarizer.usage,
        )

    def record_with(self, written: Written) -> Compaction:
        return summaries.with_new_summary(
            self._compaction, self.draft, written["text"], written["rules"], written["covers"], written["has_gap"]
        )
