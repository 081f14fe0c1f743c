"""The two shapes of a compaction: pruning in place, and cutting the middle out behind a handoff."""

from dataclasses import dataclass

from turngraph.compression import handoff
from turngraph.compression.actions import Exchange, exchanges_in
from turngraph.compression.boundaries import current_request, head_end, size_in_view, tail_start
from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.ledger import ledger_of
from turngraph.compression.markers import defused_for_handoff
from turngraph.compression.pruning import Pruning
from turngraph.compression.quoting import quote_pinned, quote_requests
from turngraph.compression.text import TEXT, abridge
from turngraph.compression.view import opening_system, window_start
from turngraph.compression.working_set import working_set
from turngraph.models.tokens import count_message
from turngraph.state.messages import is_pinned, point_at
from turngraph.state.records import Compaction

REQUESTS_SHARE = 0.12
PINNED_SHARE = 0.25
LEDGER_SHARE = 0.04
HEAD_SHARE = 0.1


@dataclass(frozen=True)
class Budgets:
    """Tokens for each part of the view after a compaction."""

    tail: int
    working_set: int
    ledger: int
    requests: int
    pinned: int
    head: int
    summary: int | None = None
    """Set only when even the stored summary has to shrink."""
    tail_floor: bool = True

    @classmethod
    def of(cls, job: CompactionJob) -> "Budgets":
        shares = (
            job.settings.tail_share,
            job.settings.working_set_share,
            LEDGER_SHARE,
            REQUESTS_SHARE,
            PINNED_SHARE,
            HEAD_SHARE,
        )
        tail, files, ledger, requests, pinned, head = (int(job.room * share) for share in shares)
        return cls(tail, files, ledger, requests, pinned, head)


class Planner:
    """Both plans share their pruning, their tail and their working set."""

    def __init__(self, job: CompactionJob, budgets: Budgets) -> None:
        self.job, self.budgets, self.transcript = job, budgets, job.transcript
        self.tail = tail_start(job, budgets.tail, budgets.tail_floor)
        self.pruning = Pruning(job).all_passes(self.tail, budgets.tail)
        self.exchanges = list(exchanges_in(job.transcript))
        self.files = self._working_set() if budgets.working_set else []

    def pruned(self) -> CompactionPlan:
        """No message leaves the view."""
        record = self.job.record.copy()
        start = window_start(self.transcript, record)
        if "handoff" in record:
            record["handoff"] = {**record["handoff"], handoff.WORKING_SET: self._files_before(start)}
        return self._finished(record, start, self.pruning.stages)

    def cut(self) -> CompactionPlan | None:
        """The middle leaves the view. None when there is no middle."""
        first = window_start(self.transcript, self.job.record)
        head = self._head(first)
        current = [index for index in current_request(self.transcript) if index < self.tail and index not in head]
        if not set(range(first, self.tail)) - {*head, *current} and not self.job.record.get("head"):
            return None
        return self.cut_at(self.tail, head)

    def cut_at(self, anchor: int, head: range = range(0)) -> CompactionPlan:
        transcript, budgets = self.transcript, self.budgets
        carried = [index for index in current_request(transcript) if index < anchor and index not in head]
        kept = {*head, *carried}
        gone = [transcript[i] for i in range(len(opening_system(transcript)), anchor) if i not in kept]
        summary = self.job.record.get("handoff", {}).get(handoff.SUMMARY) or _imported_summary(gone)
        # Sections that only grow come first, so that a provider's cache outlasts the rewrite of the rest.
        sections = {
            handoff.REQUESTS: quote_requests(gone, budgets.requests),
            handoff.PINNED: quote_pinned(gone, budgets.pinned),
            handoff.SUMMARY: summary
            if budgets.summary is None
            else abridge(summary, budgets.summary) * bool(budgets.summary),
            handoff.GAP: TEXT["no_summary"],
            handoff.LEDGER: ledger_of(
                [e for e in self.exchanges if e.result_index < anchor], budgets.ledger, self.job.redact
            ),
            handoff.WORKING_SET: self._files_before(anchor),
        }
        record = Compaction(
            head=[point_at(transcript, index) for index in head],
            handoff=sections,
            carried=[point_at(transcript, index) for index in carried],
            anchor=point_at(transcript, anchor),
        )
        return self._finished(record, anchor, [*self.pruning.stages, "handoff"])

    def _head(self, first: int) -> range:
        """A head is protected only while it is small, and only if it leaves something to cut."""
        head = range(first, head_end(self.job))
        size = sum(count_message(self.transcript[i]) for i in head if self.pruning.shows_whole(i))
        return head if head.stop < self.tail and size <= self.budgets.head else range(first, first)

    def _working_set(self) -> list[tuple[Exchange, str]]:
        whole = (self.transcript[i] for i in range(self.tail, len(self.transcript)) if self.pruning.shows_whole(i))
        return working_set(self.exchanges, lines_in(whole), self.budgets.working_set, self.job.redact)

    def _in_place(self, exchange: Exchange, start: int) -> bool:
        return False

    def _files_before(self, start: int) -> str:
        files = [f"== {defused_for_handoff(exchange.action.target)}\n{text}" for exchange, text in self.files]
        return "\n".join([TEXT["working_set_note"], *files]) if files else ""

    def _finished(self, record: Compaction, start: int, stages: list[str]) -> CompactionPlan:
        return CompactionPlan(self.pruning.applied_to(record), stages)


def lines_in(messages):
    from turngraph.compression.working_set import _numbered_lines
    from turngraph.state.messages import calls_of, strings_in

    out = set()
    for m in messages:
        out.update(t.strip() for _, t in _numbered_lines(m))
        for c in calls_of(m):
            for s in strings_in(c["args"]):
                out.update(t.strip() for t in s.split("\n"))
    return out


def _imported_summary(messages: list) -> str:
    found = [imported.summary for message in messages if (imported := handoff.split_handoff(message))]
    return defused_for_handoff(found[-1]) if found else ""
