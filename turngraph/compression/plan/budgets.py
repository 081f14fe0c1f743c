"""How much of the room for history a plan gives to the parts that are not sized by a note's own budget."""

from dataclasses import dataclass

from turngraph.compression.job import CompactionJob

SPARE_SHARE = 0.3
"""Of the working set's share: what recent messages get in its place, in a thread that has no files."""


@dataclass(frozen=True)
class Budgets:
    """The defaults are those of a usual compaction. The last resort lowers them."""

    scale: float = 1
    """Multiplies the budgets of the tail and of the notes."""
    with_extras: bool = True
    """Whether the working set and the symbols are written."""
    is_last_resort: bool = False
    """No opening messages are protected, and of the recent ones only the last round."""
    summary: int | None = None
    pinned: int | None = None
    """`summary` and `pinned` are tokens, and are set only when those have to shrink too."""

    def tail(self, job: CompactionJob, has_files: bool) -> int:
        share = job.settings.tail_share
        # A compaction that was asked for never enlarges the tail.
        if self.with_extras and not has_files and job.trigger not in ("manual", "requested"):
            share += job.settings.working_set_share * SPARE_SHARE
        return int(job.room * share * self.scale)
