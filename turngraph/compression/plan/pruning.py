"""Pruning: old messages are shortened in place. It calls no model, and no message leaves the view."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from turngraph.compression.actions import Exchange, exchanges_in
from turngraph.compression.job import CompactionJob
from turngraph.compression.notes.changes import only_looks
from turngraph.compression.notes.file_text import reads_in_part
from turngraph.compression.notes.key_lines import SHORT_RESULT_CHARS, Results
from turngraph.compression.plan.boundaries import SOFT_CEILING, current_user_messages, round_start, size_in_view
from turngraph.compression.plan.digests import callers_line, digest_of
from turngraph.compression.text import TEXT
from turngraph.compression.view.view import indexes_in_view, replacement_for, window_start
from turngraph.models.tokens import count_messages
from turngraph.state.answers import answer_of
from turngraph.state.messages import (
    as_json,
    calls_of,
    fingerprint,
    is_pinned,
    media_of,
    payload_of,
    point_at,
    ref_of,
    spill_of,
)
from turngraph.state.records import Compaction, Replacement

LONGEST_REFUSAL = 1000
WORTH_SHORTENING = 500
KEPT_ARGUMENT_CHARS = 200


class Pruning:
    """Replacements, built up pass by pass on top of those in force. Pinned messages are never touched."""

    def __init__(self, job: CompactionJob) -> None:
        self.job = job
        self.transcript = job.transcript
        self.in_view = indexes_in_view(job.transcript, job.record)
        self.replacements: dict[int, Replacement] = {
            index: kept.copy() for index in self.in_view if (kept := replacement_for(job.transcript[index], job.record))
        }
        head = len(job.record.get("head", ()))
        self.exchanges = [
            *(exchanges_in(job.transcript, self.in_view[0], self.in_view[head - 1] + 1, job.roles) if head else ()),
            *exchanges_in(job.transcript, window_start(job.transcript, job.record), roles=job.roles),
        ]
        self.stages: list[str] = []

    def all_passes(self, tail: int, budget: int) -> None:
        self.drop_repeats()
        self.shorten_before(tail)
        self.slim_tail(tail, budget)
        self.strip_old_media()

    def shorten_before(self, tail: int) -> None:
        self.digest(exchange for exchange in self.exchanges if exchange.result_index < tail)
        self.shorten_arguments(index for index in self.in_view if index < tail)

    def drop_additions(self) -> None:
        """Notes are written anew, and recalled passages serve only the turn that they were chosen for."""
        current = current_user_messages(self.transcript)
        for index, replacement in list(self.replacements.items()):
            replacement.pop("notes", None)
            if index not in current or self.job.trigger not in ("early", "threshold", "preflight"):
                replacement.pop("recalled", None)
            if list(replacement) == ["of"]:
                del self.replacements[index]

    def drop_repeats(self) -> None:
        """A result that a later one repeats is replaced by a note, in the tail too."""
        later: set[str] = set()
        for exchange in reversed(self.exchanges):
            result = exchange.result
            text = payload_of(result)
            if (
                len(text) > SHORT_RESULT_CHARS
                and text in later
                and not self.has(exchange.result_index, "text")
                and not answer_of(result)
            ):
                note = TEXT["same_as_later"].format(ref=ref_of(result))
                self.replace(exchange.result_index, "dedupe", text=note)
            if not media_of(result) and not spill_of(result):
                later.add(text)

    def digest(self, exchanges: Iterable[Exchange], stage: str = "digest") -> None:
        """A short result and a refusal stay as they are."""
        for exchange in exchanges:
            chars = len(payload_of(exchange.result))
            has_media = bool(media_of(exchange.result))
            is_kept = chars <= (LONGEST_REFUSAL if exchange.was_refused else SHORT_RESULT_CHARS)
            if self.has(exchange.result_index, "text") or (is_kept and not has_media):
                continue
            digest = digest_of(exchange, self._lines_for(exchange))
            if has_media or len(digest) < chars:
                self.replace(exchange.result_index, stage, text=digest, no_media=True)

    def _lines_for(self, exchange: Exchange) -> list[str]:
        action = exchange.action
        if line := callers_line(exchange, self.job.digesters, self.job.redact):
            return [line]
        if action.kind not in ("shell", "search", "other") and not exchange.failed:
            return [TEXT["part_of_file"]] if action.kind == "read" and reads_in_part(exchange) else []
        key = self._results.key_lines(exchange)
        return key.lines if key.was_used or exchange.failed or not only_looks(action) else []

    @cached_property
    def _results(self) -> Results:
        return Results(self.transcript, self.exchanges, self.job.redact)

    def shorten_arguments(self, indexes: Iterable[int], chars: int = KEPT_ARGUMENT_CHARS) -> None:
        for index in indexes:
            if any(len(as_json(call["args"])) > WORTH_SHORTENING for call in calls_of(self.transcript[index])):
                self.replace(index, "shorten_arguments", argument_chars=chars)

    def slim_tail(self, tail: int, budget: int) -> None:
        """If recent messages exceed 1.5 times their budget, shorten their large results too, oldest first.

        The newest round is spared, since the model has not read it yet.
        """
        excess = sum(size_in_view(self.job, i) for i in range(tail, len(self.transcript))) - budget * SOFT_CEILING
        newest = round_start(self.transcript, len(self.transcript) - 1)
        for exchange in self.exchanges:
            if excess > 0 and tail <= exchange.result_index < newest:
                self.digest([exchange], stage="slim_tail")
                if not exchange.failed:  # A call that failed is about to be made again, with small changes.
                    self.shorten_arguments([exchange.call_index])
                excess -= size_in_view(self.job, exchange.result_index) + size_in_view(self.job, exchange.call_index)

    def strip_old_media(self) -> None:
        """Media before the user's latest image would be sent again, as megabytes, with every request."""
        with_media = [index for index in self.in_view if media_of(self.transcript[index])]
        latest = max((index for index in with_media if isinstance(self.transcript[index], HumanMessage)), default=0)
        for index in with_media:
            if index < latest:
                self.replace(index, "strip_media", no_media=True)

    def replace(self, index: int, stage: str, *, even_pinned: bool = False, **changes: object) -> None:
        message: AnyMessage = self.transcript[index]
        if is_pinned(message) and not even_pinned:
            return
        old = self.replacements.get(index, Replacement(of=fingerprint(message)))
        new: Replacement = {**old, **changes}  # type: ignore[typeddict-item]
        if new != old:
            self.replacements[index] = new
            if stage not in self.stages:
                self.stages.append(stage)

    def applied_to(self, record: Compaction) -> Compaction:
        kept = [index for index in indexes_in_view(self.transcript, record) if index in self.replacements]
        replacements = {self.transcript[index].id or "": self.replacements[index] for index in kept}
        return {**record, "replacements": replacements, "through": point_at(self.transcript, len(self.transcript) - 1)}

    def shows_whole(self, index: int) -> bool:
        return not self.has(index, "argument_chars" if isinstance(self.transcript[index], AIMessage) else "text")

    def has(self, index: int, change: str) -> bool:
        return change in self.replacements.get(index, ())


def is_rereading(transcript: Sequence[AnyMessage], record: Compaction) -> bool:
    """Whether most of the output since the last compaction repeats results that had been hidden by then."""
    since = record["through"]["index"] + 1 if "through" in record else len(transcript)
    whole = {index for index in indexes_in_view(transcript, record) if not replacement_for(transcript[index], record)}
    hidden = {ref_of(m) for index, m in enumerate(transcript[:since]) if m.type == "tool" and index not in whole}
    results = [m for m in transcript[since:] if m.type == "tool" and len(payload_of(m)) > SHORT_RESULT_CHARS]
    repeats = [result for result in results if ref_of(result) in hidden]
    return len(repeats) > 1 and count_messages(repeats) * 2 > count_messages(results)
