"""Planning a compaction step by step, for engines that should not have to know how a record is laid out."""

from dataclasses import replace
from typing import Self

from langchain_core.messages import ToolMessage

from turngraph.compression.job import CompactionJob, CompactionPlan
from turngraph.compression.plan.boundaries import current_user_messages
from turngraph.compression.plan.budgets import Budgets
from turngraph.compression.plan.planning import Planner
from turngraph.compression.plan.pruning import Pruning
from turngraph.compression.text import TEXT
from turngraph.compression.view.view import window_start
from turngraph.errors import InputError
from turngraph.state.answers import answer_of
from turngraph.state.messages import opens_turn, ref_of


class PlanBuilder:
    """Starts from the view as it is. Each step changes it further and returns the builder, and `plan` ends the work.

    Indexes are those of `job.transcript`. No step parts a result from its call or rewrites what the user said.
    """

    def __init__(self, job: CompactionJob) -> None:
        self._job = job
        self._wants_summary = False
        self._stages: list[str] = []

    @property
    def tokens(self) -> int:
        """The size of the request after the steps so far, to compare with `job.limits`."""
        return self._job.tokens(self._job.record)

    def results(self) -> list[tuple[int, ToolMessage]]:
        """The tool results that are still in view and not yet shortened, oldest first, with their indexes."""
        pruning = Pruning(self._job)
        whole = ((index, pruning.transcript[index]) for index in pruning.in_view if pruning.shows_whole(index))
        return [(index, message) for index, message in whole if isinstance(message, ToolMessage)]

    def start_of_turn(self, last: int = 1) -> int:
        """The index at which the `last` newest turns begin."""
        return self._start_of([i for i, message in enumerate(self._job.transcript) if opens_turn(message)], last)

    def start_of_step(self, last: int = 1) -> int:
        """The index at which the model's `last` newest replies begin."""
        return self._start_of([i for i, message in enumerate(self._job.transcript) if message.type == "ai"], last)

    def shorten(self, index: int, text: str) -> Self:
        """Show `text` in place of one tool result, with the ref by which the model can open it again."""
        position = self._index(index)
        result = self._job.transcript[position]
        if not isinstance(result, ToolMessage):
            raise InputError(f"only a tool result can be shortened, and message {index} is of type {result.type!r}")
        if not isinstance(text, str):
            raise InputError(f"a result is shortened to text, not to {type(text).__name__}")
        pruning = Pruning(self._job)
        if position not in pruning.in_view:
            return self
        lines = [TEXT["shortened"].format(text=self._job.redact(text), ref=ref_of(result))]
        if answer := answer_of(result):
            lines.append(TEXT["user_answered"].format(answer=answer))
        pruning.replace(position, "shorten", text="\n".join(lines), no_media=True)
        return self._take(CompactionPlan(pruning.applied_to(self._job.record), pruning.stages))

    def prune(self, before: int | None = None, *, notes: bool = True) -> Self:
        """Results before that index keep only their key lines, and long arguments are shortened.

        With no index, it prunes as the built-in engines do. `notes` keeps the working set and the symbols in view.
        """
        planner = Planner(self._job, Budgets(with_extras=notes), None if before is None else self._index(before))
        if before is not None:
            planner.pruning.shorten_before(planner.tail)
        return self._take(planner.pruned())

    def cut(self, before: int | None = None, *, summarize: bool = False, notes: bool = True) -> Self:
        """Messages before that index leave the view, and the handoff takes their place.

        With no index, it prunes and cuts as the built-in engines do. With nothing to cut, it changes nothing.
        """
        covered = self._job.summarized if summarize else None
        # A summary from the background has read only so far, and what left the view after that would be in none.
        plan = self._cut_plan(before, notes, covered) if covered is not None else None
        if plan := plan or self._cut_plan(before, notes, None):
            self._wants_summary |= summarize
            self._take(plan)
        return self

    def plan(self) -> CompactionPlan:
        return CompactionPlan(self._job.record, list(self._stages), self._wants_summary)

    def _cut_plan(self, before: int | None, notes: bool, at_most: int | None) -> CompactionPlan | None:
        budgets = Budgets(with_extras=notes)
        if before is None:
            return Planner(self._job, budgets).cut(at_most)
        tail = self._index(before)
        planner = Planner(self._job, budgets, tail if at_most is None else min(tail, at_most))
        leaving = set(range(planner.start, planner.tail)) - set(current_user_messages(self._job.transcript))
        return planner.cut_at(planner.tail) if leaving else None

    def _take(self, plan: CompactionPlan) -> Self:
        self._job = replace(self._job, record=plan.record)
        self._stages += [stage for stage in plan.stages if stage not in self._stages]
        return self

    def _index(self, given: int) -> int:
        """A negative index counts from the end."""
        count = len(self._job.transcript)
        if not isinstance(given, int) or not -count <= given < count:
            raise InputError(f"the transcript has {count:,} messages, so {given!r:.40} is no index of it")
        return given % count

    def _start_of(self, starts: list[int], last: int) -> int:
        if last < 1:
            raise InputError(f"last counts from 1, so it cannot be {last}")
        return starts[-last] if len(starts) >= last else window_start(self._job.transcript, {})
