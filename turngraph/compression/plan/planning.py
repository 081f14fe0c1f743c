"""The two shapes of a compaction: pruning in place, and cutting the middle out behind a handoff."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from langchain_core.messages import AnyMessage, ToolMessage

from turngraph.compression.actions import exchanges_in
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.notes.file_text import lines_shown
from turngraph.compression.notes.kept import kept_results
from turngraph.compression.notes.ledger import ledger_of
from turngraph.compression.notes.paths import SHORT, common_folder
from turngraph.compression.notes.plan import plan_of, plan_text
from turngraph.compression.notes.quoting import quote_pinned, quote_requests, size_of, users_words
from turngraph.compression.notes.symbols import Symbol, ranked_symbols, symbol_index, topic_of
from turngraph.compression.notes.working_set import LOOKBACK, working_set
from turngraph.compression.plan.boundaries import current_user_messages, head_end, round_start, tail_start
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.pruning import Pruning
from turngraph.compression.redaction import words_of
from turngraph.compression.text import TEXT, abridge
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused_for_handoff
from turngraph.compression.view.view import indexes_in_view, opening_system, view_of, window_start
from turngraph.models.tokens import count_messages, count_text
from turngraph.state.messages import fingerprint, full_text, point_at, ref_of
from turngraph.state.records import Compaction

TOPIC_MESSAGES = 16


class Planner:
    """Both plans share their pruning, their tail and their working set."""

    def __init__(self, job: CompactionJob, budgets: Budgets) -> None:
        self.job, self.transcript = job, job.transcript
        self.exchanges = list(exchanges_in(job.transcript, roles=job.roles))
        if budgets.working_set:
            has_files = any(exchange.action.is_on_file for exchange in self.exchanges[-LOOKBACK:])
            words = size_of(users_words(job.transcript, self.exchanges, job.redact))
            shared = budgets.shared_out(has_files, bool(self.exchanges), words)
            budgets = replace(shared, tail=budgets.tail) if job.trigger == "manual" else shared  # That asks for less.
        self.budgets = budgets
        self.start = window_start(job.transcript, job.record)
        self.tail = tail_start(job, budgets.tail, budgets.tail_floor)
        self.pruning = Pruning(job).all_passes(self.tail, budgets.tail)

    def pruned(self) -> CompactionPlan:
        """No message leaves the view. The notes follow the last pruned result, so what is before it stays cached."""
        record = self.job.record.copy()
        if "handoff" in record:
            record["handoff"] = {**record["handoff"], **dict.fromkeys(handoff.NOTES, "")}
        record = self.pruning.applied_to(record)
        notes = self._notes(record)
        pruned = [
            e
            for e in self.pruning.exchanges
            if e.result_index >= self.start and not all(map(self.pruning.shows_whole, (e.call_index, e.result_index)))
        ]
        if pruned and (text := handoff.sections_text(notes)):
            host = pruned[-1].result
            replacement = record["replacements"].get(host.id or "") or {"of": fingerprint(host)}
            record["replacements"][host.id or ""] = {**replacement, "notes": text}
        elif "handoff" in record:
            record["handoff"] |= notes
        return CompactionPlan(record, list(self.pruning.stages))

    def cut(self, before: int | None = None) -> CompactionPlan | None:
        """The middle leaves the view, up to the tail or at most up to `before`. None when there is no middle."""
        anchor = self.tail if before is None or before >= self.tail else round_start(self.transcript, before)
        head = self._head(anchor)
        stays = {*head, *current_user_messages(self.transcript)}
        has_middle = any(index not in stays for index in range(self.start, anchor))
        return self.cut_at(anchor, head) if has_middle else None

    def cut_at(self, anchor: int, head: Sequence[int] = ()) -> CompactionPlan:
        transcript, budgets = self.transcript, self.budgets
        carried = [index for index in current_user_messages(transcript) if index < anchor and index not in head]
        stays = {*head, *carried}
        gone = [transcript[i] for i in range(len(opening_system(transcript)), anchor) if i not in stays]
        summary = self.job.record.get("handoff", {}).get(handoff.SUMMARY) or _imported_summary(gone)
        if budgets.summary is not None:
            summary = abridge(summary, budgets.summary) if budgets.summary else ""
        finished = [exchange for exchange in self.exchanges if exchange.result_index < anchor]
        quotes, rules = users_words(gone, finished, self.job.redact), self.job.record.get("rules", [])
        # Sections that only grow come first, so that a provider's cache outlasts the rewrite of the rest.
        sections = {
            handoff.OPENING: self.job.tool_names.worded(TEXT["handoff_opening"]),
            handoff.REQUESTS: quote_requests(quotes, budgets.requests, self.job.tool_names, rules),
            handoff.PINNED: quote_pinned(gone, budgets.pinned, self.job.tool_names),
            handoff.SUMMARY: summary,
            handoff.GAP: TEXT["no_summary"],
            handoff.LEDGER: self._explained(ledger_of(finished, budgets.ledger, self.job.redact, self._folder)),
        }
        record = self.pruning.applied_to(
            Compaction(
                head=[point_at(transcript, index) for index in head],
                handoff=sections,
                carried=[point_at(transcript, index) for index in carried],
                anchor=point_at(transcript, anchor),
            )
        )
        if rules:
            record["rules"] = rules
        record["handoff"] |= self._notes({**record, "handoff": {**sections, handoff.SUMMARY: ""}})
        return CompactionPlan(record, [*self.pruning.stages, "handoff"])

    def _head(self, anchor: int) -> range:
        """A head is protected only while it is small, and only if it leaves something to cut."""
        head = range(self.start, head_end(self.job))
        size = count_messages(self.transcript[index] for index in head if self.pruning.shows_whole(index))
        return head if head.stop < anchor and size <= self.budgets.head else range(0)

    def _notes(self, record: Compaction) -> dict[str, str]:
        """What is still wanted from hidden output, and is not in the view that `record` gives."""
        job, budgets = self.job, self.budgets
        is_visible = set(filter(self.pruning.shows_whole, indexes_in_view(self.transcript, record))).__contains__
        kept = kept_results(job, self.exchanges, is_visible, budgets.kept)
        plan = plan_of(self.exchanges)
        planned = plan_text(
            plan, is_visible, lambda e: ref_of(job.transcript[e.call_index]), budgets.plan, job.tool_names
        )
        in_view = map(full_text, view_of(self.transcript, record)) if self._symbols else ()
        symbols = symbol_index(
            self._symbols, "\n".join([self._files, kept, planned, *in_view]), budgets.symbols, self._folder
        )
        texts = {
            "kept": kept,
            "working_set": self._files,
            "symbols": self._explained(job.redact(symbols)),
            "plan": job.redact(planned),
        }
        return {
            section: text and f"{TEXT[f'{name}_note']}\n{defused_for_handoff(text)}"
            for section, (name, text) in zip(handoff.NOTES, texts.items(), strict=True)
        }

    @cached_property
    def _folder(self) -> str:
        return common_folder(
            exchange.action.target for exchange in self.exchanges[-LOOKBACK:] if exchange.action.is_on_file
        )

    def _explained(self, text: str) -> str:
        note = defused_for_handoff(self.job.redact(TEXT["paths_note"].format(prefix=self._folder)))
        return f"{note}\n{text}" if self._folder and f"- {SHORT}" in text else text

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return ranked_symbols(self.transcript, self.exchanges, self.job.redact) if self.budgets.symbols else []

    @cached_property
    def _files(self) -> str:
        transcript = self.transcript
        whole = [transcript[index] for index in range(self.tail, len(transcript)) if self.pruning.shows_whole(index)]
        lines = [line for message in whole for line in lines_shown(words_of(message))]
        spoken = [message for message in transcript[-TOPIC_MESSAGES:] if not isinstance(message, ToolMessage)]
        topic = topic_of([*(transcript[index] for index in current_user_messages(transcript)), *spoken])
        kept = kept_results(self.job, self.exchanges, lambda index: index >= self.tail, self.budgets.kept)
        budget = max(self.budgets.working_set - count_text(kept), 0)  # Skills and files share one part of the room.
        text = working_set(self.job, self.exchanges, set(map(str.strip, lines)), topic, budget)
        return self.job.redact(text)


def _imported_summary(messages: Sequence[AnyMessage]) -> str:
    found = [imported.summary for message in messages if (imported := handoff.split_handoff(message))]
    return defused_for_handoff(found[-1]) if found else ""
