"""What a section of the handoff is, and what it is written from."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from turngraph.compression.actions import Exchange
from turngraph.compression.job import CompactionJob
from turngraph.compression.notes.file_text import KnownFile
from turngraph.compression.text import TEXT, abridge
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import indexes_in_view, opening_system, window_start
from turngraph.state.messages import opens_turn, ref_of
from turngraph.state.records import Compaction

LOOKBACK = 1000
"""Tool calls. What an older one showed is more likely stale than wanted."""
_SHORT_FOLDER = "…/"
_WORTH_SHORTENING = 60
"""Characters saved, which must pay for the line that explains the short form of a folder."""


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

    def quoted(self, wording: str, text: str, exchange: Exchange, tokens: int) -> str:
        """Text that the model wrote in a call, under a heading that names its turn."""
        job = self.job
        shown = abridge(job.redact(text), tokens, ref_of(job.transcript[exchange.call_index]), job.tool_names)
        return f"{wording.format(turn=self.turns[exchange.call_index])}\n{shown}"

    @cached_property
    def _folder(self) -> str:
        """The folder, with its last slash, whose short form saves the most. Empty if none is worth it."""
        paths = {exchange.action.target for exchange in self.exchanges[-LOOKBACK:] if exchange.action.is_on_file}
        folders = Counter(path[: at + 1] for path in paths for at, char in enumerate(path[:300]) if char == "/")
        savings = (((len(name) - len(_SHORT_FOLDER)) * (count - 1), name) for name, count in folders.items())
        saved, folder = max(savings, default=(0, ""))
        return folder if saved > _WORTH_SHORTENING else ""

    def short_path(self, path: str) -> str:
        folder = self._folder
        return _SHORT_FOLDER + path.removeprefix(folder) if folder and path.startswith(folder) else path

    def with_folder_note(self, lines: Sequence[str]) -> str:
        """The lines as one text, which explains the short form of paths if it uses it."""
        text = "\n".join(lines)
        is_used = self._folder and f" {_SHORT_FOLDER}" in text
        return f"{TEXT['paths_note'].format(prefix=self._folder)}\n{text}" if is_used else text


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
