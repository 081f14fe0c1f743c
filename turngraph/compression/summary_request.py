"""One summary to write: what it reads, how it is asked for, and what is accepted from an engine that writes its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from turngraph.compression.job import CompactionJob
from turngraph.compression.plan import summary
from turngraph.compression.redaction import Redactor, redact_secrets
from turngraph.compression.text import TEXT, abridge
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import indexes_in_view, window_start
from turngraph.models.tokens import count_message, count_messages, count_text
from turngraph.state.messages import encodable, text_of
from turngraph.state.records import Compaction

_WORDS_PER_TOKEN = 0.6
_CATCH_UP_WINDOWS = 8
"""The most history, in windows, that one summary reads to make up for those that were not written."""


@dataclass(frozen=True)
class SummaryRequest:
    """One summary to write. It replaces `previous`, so it should keep what still matters from that."""

    messages: Sequence[AnyMessage]
    """The messages to summarise, oldest first, as the transcript holds them. They are not redacted."""
    max_tokens: int
    """The length to aim for. A summary that runs over by more than half loses its middle."""
    previous: str = ""
    current_request: str = ""
    """The user's latest words, which stay in view and need no summary."""
    focus: str | None = None
    """The topic that the caller or the model wants kept."""
    instructions: str | None = None
    """The `summary_instructions` setting."""
    redact: Redactor = field(default=redact_secrets, repr=False)
    older: int = 0
    """How many of the first messages came before what `previous` covers. They had stayed in view until now."""
    rules: Sequence[str] = ()
    """The user's sentences that earlier summaries named as standing rules."""
    is_all_in_view: bool = True
    """False if some of the messages left the view earlier, when no summary could be written."""
    has_gap: bool = False
    """Whether there were too many of those to read them all."""

    def entries(self, brief_results: bool = False) -> list[str]:
        entries = summary.serialized(self.messages, self.redact, brief_results)
        if self.older:
            entries[0] = f"{TEXT['summary_older']}\n\n{entries[0]}"
            entries[self.older - 1] += f"\n\n{TEXT['summary_newer']}"
        return entries

    @cached_property
    def conversation(self) -> str:
        """The messages as redacted text, each with its speaker. Long ones keep their two ends."""
        return "\n\n".join(self.entries())

    @property
    def prompt(self) -> str:
        """A whole request for a model, in the words that turngraph would use. It is not split to fit a window."""
        return text_of(self.message_for(self.conversation))

    def message_for(self, conversation: str) -> HumanMessage:
        material = TEXT["summary_of_text"].format(
            previous=self.previous or TEXT["empty"], conversation=conversation, latest=self.current_request
        )
        if self.rules:
            rules = abridge(defused(self.redact("\n".join(self.rules))), self.max_tokens)
            material += f"\n\n{TEXT['summary_known_rules'].format(rules=rules)}"
        return HumanMessage(f"{material}\n\n{self._task}")

    @property
    def message_in_place(self) -> HumanMessage:
        """To follow the conversation as the model last saw it, so that the cache pays for reading it."""
        return HumanMessage(f"{TEXT['summary_in_place']} {self._task}")

    @property
    def _task(self) -> str:
        """The caller's instructions replace what a summary holds, and not what keeps it short and safe."""
        own = self.instructions
        length = TEXT["summary_length_with_own_instructions" if own else "summary_length"]
        task = TEXT["summary_task"].format(
            instructions=encodable(own.strip()) + "\n" if own else TEXT["summary_instructions"],
            length=length.format(words=int(self.max_tokens * _WORDS_PER_TOKEN)),
        )
        return f"{task}\n{TEXT['summary_focus'].format(focus=self.redact(self.focus))}" if self.focus else task


def request_for(job: CompactionJob, draft: Compaction) -> SummaryRequest:
    """The summary of what `draft` takes out of view, and of what left before with no summary."""
    transcript = job.transcript
    kept = set(indexes_in_view(transcript, draft))
    leaving = {index for index in indexes_in_view(transcript, job.record) if index not in kept}
    missed = summary.unsummarized(transcript, job.record)
    caught_up = _newest_within(transcript, missed, job.limits.window * _CATCH_UP_WINDOWS)
    indexes = sorted({*caught_up, *leaving})
    messages = [transcript[index] for index in indexes]
    previous = job.record.get("handoff", {}).get(handoff.SUMMARY) or draft.get("handoff", {}).get(handoff.SUMMARY, "")
    budget = summary.summary_budget(count_messages(messages) + count_text(previous), job.limits.window)
    budget = min(budget, summary.space_for_summary(job, draft))
    news_from = caught_up.start if caught_up else window_start(transcript, job.record)
    return SummaryRequest(
        messages,
        budget,
        previous=previous,
        current_request=summary.latest_words(transcript, budget // 2, job.redact),
        focus=job.focus,
        instructions=job.settings.summary_instructions,
        redact=job.redact,
        older=sum(1 for index in indexes if index < news_from) if previous else 0,
        rules=job.record.get("rules", ()),
        is_all_in_view=not missed,
        has_gap=len(caught_up) < len(missed),
    )


def _newest_within(transcript: Sequence[AnyMessage], indexes: range, tokens: int) -> range:
    start = indexes.stop
    while start > indexes.start and (tokens := tokens - count_message(transcript[start - 1])) >= 0:
        start -= 1
    return range(start, indexes.stop)


def accepted_from_engine(written: object, redact: Redactor) -> tuple[str, list[str]]:
    """The summary and the rules that it names. It is checked as a model's is, so it cannot speak for the user."""
    if not isinstance(written, str | AIMessage):
        raise summary.UnusableSummary(f"write_summary should return text or an AIMessage, not {type(written).__name__}")
    reply = AIMessage(written) if isinstance(written, str) else written
    return summary.split_rules(summary.accepted(reply, "complete", redact))
