"""The two shapes of a compaction: pruning in place, and cutting the middle out behind a handoff."""

from collections.abc import Sequence

from turngraph.compression.actions import exchanges_in
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.notes.note import LOOKBACK, Shared, Sources
from turngraph.compression.notes.table import NOTES, REWRITTEN_ON_PRUNE, write_notes
from turngraph.compression.plan.boundaries import current_user_messages, head_end, round_start, tail_start
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.pruning import Pruning
from turngraph.compression.text import TEXT, abridge
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import window_start
from turngraph.models.tokens import count_messages
from turngraph.state.messages import fingerprint, point_at
from turngraph.state.records import Compaction

HEAD_SHARE = 0.1
"""Of the room for history."""


class Planner:
    """Both plans share their pruning and their tail. Given a `tail`, nothing is pruned yet."""

    def __init__(self, job: CompactionJob, budgets: Budgets, tail: int | None = None) -> None:
        self.job = job
        self.transcript = job.transcript
        self.budgets = budgets
        self.exchanges = list(exchanges_in(job.transcript, roles=job.roles))
        self.start = window_start(job.transcript, job.record)
        self.pruning = Pruning(job)
        self.pruning.drop_additions()
        self._shared = Shared()
        if tail is None:
            tokens = budgets.tail(job, any(exchange.action.is_on_file for exchange in self.exchanges[-LOOKBACK:]))
            self.tail = tail_start(job, tokens, with_floor=not budgets.is_last_resort)
            self.pruning.all_passes(self.tail, tokens)
        else:
            self.tail = max(round_start(job.transcript, tail), self.start)

    def pruned(self) -> CompactionPlan:
        """No message leaves the view. The notes follow the last pruned result, so what is before it stays cached."""
        record = self.job.record.copy()
        if "handoff" in record:
            record["handoff"] = record["handoff"] | {note.tag: "" for note in REWRITTEN_ON_PRUNE}
        record = self.pruning.applied_to(record)
        sources = Sources(self.job, self.exchanges, record, self._shared)
        notes = write_notes(REWRITTEN_ON_PRUNE, sources, self.budgets)
        pruned = [
            exchange.result
            for exchange in self.pruning.exchanges
            if exchange.result_index >= self.start
            and not (sources.is_visible(exchange.call_index) and sources.is_visible(exchange.result_index))
        ]
        if pruned and (text := handoff.sections_text(notes)):
            host = pruned[-1]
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
        transcript = self.transcript
        carried = [index for index in current_user_messages(transcript) if index < anchor and index not in head]
        opening = {handoff.OPENING: self.job.tool_names.worded(TEXT["handoff_opening"])}
        record = self.pruning.applied_to(
            Compaction(
                head=[point_at(transcript, index) for index in head],
                handoff=opening,
                carried=[point_at(transcript, index) for index in carried],
                anchor=point_at(transcript, anchor),
            )
        )
        if rules := self.job.record.get("rules"):
            record["rules"] = rules
        sources = Sources(self.job, self.exchanges, record, self._shared)
        notes = write_notes(NOTES, sources, self.budgets)
        quotes = {note.tag: notes[note.tag] for note in NOTES if note.quotes_the_user}
        record["handoff"] = opening | quotes | self._summary_so_far(sources) | notes
        return CompactionPlan(record, [*self.pruning.stages, "handoff"])

    def _summary_so_far(self, sources: Sources) -> dict[str, str]:
        """The last summary, which stands until a new one is written, and so misses what has just left."""
        earlier = self.job.record.get("handoff", {})
        summary = earlier.get(handoff.SUMMARY, "")
        if not summary:
            imported = [found for index in sources.gone if (found := handoff.split_handoff(self.transcript[index]))]
            summary = defused(imported[-1].summary) if imported else ""
        if self.budgets.summary is not None:
            summary = abridge(summary, self.budgets.summary) if self.budgets.summary else ""
        scope = earlier.get(handoff.SCOPE, "") if summary else ""
        return {handoff.SCOPE: scope, handoff.SUMMARY: summary, handoff.GAP: TEXT["no_summary"]}

    def _head(self, anchor: int) -> range:
        """A head is protected only while it is small, and only if it leaves something to cut."""
        head = range(self.start, head_end(self.job))
        size = count_messages(self.transcript[index] for index in head if self.pruning.shows_whole(index))
        return head if head.stop < anchor and size <= int(self.job.room * HEAD_SHARE) else range(0)
