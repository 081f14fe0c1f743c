"""What a section of the handoff is, and what it is written from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from turngraph.compression.actions import Exchange
from turngraph.compression.job import CompactionJob
from turngraph.compression.notes.file_text import KnownFile
from turngraph.compression.notes.paths import common_folder
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import indexes_in_view, opening_system, window_start
from turngraph.state.messages import opens_turn
from turngraph.state.records import Compaction

LOOKBACK = 1000
"""Tool calls. What an older one showed is more likely stale than wanted."""


@dataclass
class Shared:
    """What is slow to work out, and is the same for every plan of one compaction."""

    files: dict[str, KnownFile] = field(default_factory=dict)
    symbols: list[tuple[str, int]] = field(default_factory=list)
    safe_texts: dict[str, str] = field(default_factory=dict)


@dataclass
class Sources:
    """The thread, and what a planned compaction leaves in view of it."""

    job: CompactionJob
    exchanges: Sequence[Exchange]
    """Every call in the transcript, with its result."""
    record: Compaction
    """The planned record, without the notes that are being written."""
    shared: Shared = field(default_factory=Shared)
    written: dict[str, str] = field(default_factory=dict)
    """The notes that have been written so far, by tag."""

    @cached_property
    def in_view(self) -> set[int]:
        return set(indexes_in_view(self.job.transcript, self.record))

    @cached_property
    def gone(self) -> list[int]:
        """The indexes of the messages that are out of view."""
        transcript = self.job.transcript
        before = range(len(opening_system(transcript)), window_start(transcript, self.record))
        return [index for index in before if index not in self.in_view]

    @cached_property
    def finished(self) -> list[Exchange]:
        """The calls that are out of view."""
        return [exchange for exchange in self.exchanges if exchange.result_index not in self.in_view]

    def is_visible(self, index: int) -> bool:
        """Whether the message is in view and has not been shortened."""
        changes = self.record.get("replacements", {}).get(self.job.transcript[index].id or "", ())
        return index in self.in_view and "text" not in changes and "argument_chars" not in changes

    def made_safe(self, text: str) -> str:
        """With its secrets redacted and its tags defused."""
        known = self.shared.safe_texts
        if text not in known:
            known[text] = defused(self.job.redact(text))
        return known[text]

    @cached_property
    def turns(self) -> list[int]:
        """For each message, the number of its turn."""
        return list(accumulate(int(opens_turn(message)) for message in self.job.transcript))

    @cached_property
    def folder(self) -> str:
        """The folder that many of the paths start with, and that is written once."""
        actions = (exchange.action for exchange in self.exchanges[-LOOKBACK:])
        return common_folder(action.target for action in actions if action.is_on_file)


@dataclass(frozen=True)
class Note:
    """One section. `table.py` lists them."""

    tag: str
    """A new one starts with "handoff-", which no tool's output can forge."""
    budget: Callable[[Sources], int]
    """In tokens."""
    write: Callable[[Sources, int], str]
    """Gives the section's text within that budget, or nothing."""
    is_rewritten_on_prune: bool = False
    """It stands in for shortened results too, so even a compaction that only prunes writes it anew."""
    is_extra: bool = False
    """It only saves the model a lookup. It is written after the others, and is the first to go."""
    quotes_the_user: bool = False
    """It writes its own tags, and the user's words in it are not redacted."""


def share_of_room(share: float, at_most: int | None = None) -> Callable[[Sources], int]:
    def budget(sources: Sources) -> int:
        tokens = int(sources.job.room * share)
        return tokens if at_most is None else min(tokens, at_most)

    return budget
